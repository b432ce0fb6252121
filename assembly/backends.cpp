// Which back end a Session's options ask for.
#include <algorithm>

#include "assembly/cuda_module.h"
#include "base/parallel.h"
#include "base/warning.h"
#include "patterns/patterns.h"
#include "runtime/cpu/cpu_backend.h"
#include "runtime/cpu/rows/padding.h"

namespace plait {
namespace {

DType cpu_precision(std::string_view name) {
  if (name != "bf16") return name == "int16" ? DType::Int16 : DType::Float32;
  if (cpu::has_bfloat16()) return DType::BFloat16;
  warn(
      "this CPU has no bfloat16 instructions, so precision 'bf16' runs in float32; 'int16' is "
      "fast on any CPU");
  return DType::Float32;
}

}  // namespace

std::shared_ptr<const Backend> make_backend(const SessionOptions& options) {
  const bool on_cuda = options.device == "cuda";
  require(on_cuda || options.device == "cpu",
          "the device '{}' is not available: there are 'cpu' and 'cuda'", options.device);
  const Strings precisions =
      on_cuda ? Strings{"fp32", "tf32", "bf16"} : Strings{"fp32", "int16", "bf16"};
  require(std::ranges::count(precisions, options.precision),
          "the precision must be {} on '{}', got '{}'",
          on_cuda ? "'fp32', 'tf32' or 'bf16'" : "'fp32', 'int16' or 'bf16'", options.device,
          options.precision);
  require(0 <= options.threads && options.threads <= kMaxThreads,
          "threads must be from 1 to {}, or 0 for every core, got {}", kMaxThreads,
          options.threads);
  for (const std::string& name : options.disabled_patterns) {
    const Strings known = pattern_names();
    require(std::ranges::count(known, name), "there is no pattern named '{}'; there are {}", name,
            known);
  }
  if (on_cuda) return cuda_module().make_backend(options);
  if (!options.optimize) return make_reference_backend();
  return cpu::make_backend(options.disabled_patterns, cpu_precision(options.precision));
}

Strings pattern_names() {
  Strings names{std::string(kCommonSubexpressions), std::string(cpu::kSkipPadding)};
  for (const PatternSet& set :
       {simplifying_patterns(), recognizing_patterns(), cpu::all_patterns()}) {
    for (const Pattern& pattern : set) {
      if (!std::ranges::count(names, pattern.name)) names.push_back(pattern.name);
    }
  }
  return names;
}

Strings fast_kernel_ops() {
  return cpu::fast_ops();
}

}  // namespace plait
