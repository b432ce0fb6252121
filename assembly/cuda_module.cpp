#include "assembly/cuda_module.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>

#include "base/library_folder.h"
#include "plait/op/check.h"

namespace plait {
namespace {

std::filesystem::path module_path() {
  const char* chosen = std::getenv("PLAIT_CUDA_MODULE");
  if (chosen && *chosen) return std::filesystem::absolute(chosen);
  return library_folder() / "libplait_cuda.so";
}

CudaModule* load_module() {
  const std::filesystem::path path = module_path();
  require(std::filesystem::exists(path),
          "CUDA is not available: there is no module '{}'; it is built only where nvcc is found",
          path.string());
  // It is never closed, since tensors may hold its memory until the process ends.
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) fail("CUDA is not available: its module cannot be loaded: {}", dlerror());
  void* entry = dlsym(library, "plait_cuda_module");
  require(entry != nullptr, "CUDA is not available: '{}' is not plait's CUDA module",
          path.string());
  return reinterpret_cast<CudaModule* (*)()>(entry)();
}

}  // namespace

CudaModule& cuda_module() {
  static CudaModule* const module = load_module();
  return *module;
}

DeviceMemory& device_memory() {
  return cuda_module().memory;
}

}  // namespace plait
