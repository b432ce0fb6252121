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
  static const std::map<std::string, Rules> rules = {
      {"fp32", with_extensions(make_rules(Precision::Float32))},
      {"tf32", with_extensions(make_rules(Precision::Tf32))},
      {"bf16", with_extensions(make_rules(Precision::BFloat16))}};
  return make_backend(rules.at(options.precision), options);
}

}  // namespace
}  // namespace plait::cuda

extern "C" plait::CudaModule* plait_cuda_module() {
  static plait::CudaModule module{plait::cuda::memory(), plait::cuda::backend_for};
  return &module;
}
