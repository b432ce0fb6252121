// The entry of libplait_cuda.so: the CUDA back end, with the kernels of the shipped extensions.
#include "assembly/cuda_module.h"
#include "extensions/transducer/cuda/kernels.h"
#include "runtime/cuda/cuda_backend.h"
#include "training/keyed_randomness.h"

namespace plait::cuda {
namespace {

Rules with_extensions(Rules rules) {
  for (const auto& [op, kernel, host_inputs, is_random] : transducer::cuda::kernels()) {
    // What these kernels check on the host would be missing from a replay.
    rules.add(op, kernel).support = {.host_inputs = host_inputs, .recordable = false};
    if (!is_random) continue;
    rules.add("Keyed" + op, keyed_kernel(kernel)).support = {.host_inputs = host_inputs << 1 | 1,
                                                             .recordable = false};
  }
  return rules;
}

std::shared_ptr<const Backend> backend_for(const SessionOptions& options) {
  static const Rules exact = with_extensions(make_rules(/*tf32=*/false));
  static const Rules reduced = with_extensions(make_rules(/*tf32=*/true));
  return make_backend(options.precision == "tf32" ? reduced : exact, options);
}

}  // namespace
}  // namespace plait::cuda

extern "C" plait::CudaModule* plait_cuda_module() {
  static plait::CudaModule module{plait::cuda::memory(), plait::cuda::backend_for};
  return &module;
}
