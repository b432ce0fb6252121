#include "base/library_folder.h"

#include <dlfcn.h>

namespace plait {

std::filesystem::path library_folder() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&library_folder), &self);
  return std::filesystem::absolute(self.dli_fname).parent_path();
}

std::string bundled_or_system(const std::string& library) {
  const std::filesystem::path copy = library_folder() / "plait" / ("plait-" + library);
  std::error_code ignored;
  return std::filesystem::exists(copy, ignored) ? copy.string() : library;
}

}  // namespace plait
