#include "runtime/cpu/convolution/onednn.h"

#include <dlfcn.h>

#include "base/fork.h"
#include "base/library_folder.h"
#include "base/memory.h"
#include "base/warning.h"

namespace plait::cpu {
namespace {

using Entry = decltype(&plait_onednn_convolution);

Entry load_module() {
  void* library = dlopen((library_folder() / "libplait_onednn.so").c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library ? dlsym(library, "plait_onednn_convolution") : nullptr;
  if (!entry) warn(message("some convolutions will be slow, for lack of a module: {}", dlerror()));
  return reinterpret_cast<Entry>(entry);
}

}  // namespace

ConvolutionRun onednn_convolution(const ConvolutionProblem& problem) {
  // oneDNN locks its cache of primitives, and has no thought for forks.
  static Mutex mutex;
  const std::lock_guard lock(mutex);
  static const Entry entry = load_module();
  ConvolutionRun run;
  if (entry) entry(problem, run);
  if (!run) return nullptr;
  // oneDNN does not say what a convolution's code takes. With AVX-512 the mean is about 85 kB.
  constexpr size_t kCodeBytes = size_t{128} << 10;
  return [run, charge = counted(std::make_shared<char>(), kCodeBytes)](
             const float* first, const float* second, float* result, KernelHost& host) {
    run(first, second, result, host);
  };
}

}  // namespace plait::cpu
