#include "base/library_folder.h"

#include <dlfcn.h>

namespace plait {

std::filesystem::path library_folder() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&library_folder), &self);
  return std::filesystem::absolute(self.dli_fname).parent_path();
}

}  // namespace plait
