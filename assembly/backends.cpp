// Which back end a Session's options ask for.
#include <algorithm>

#include "assembly/cuda_module.h"
#include "base/parallel.h"
#include "base/warning.h"
#include "patterns/patterns.h"
#include "runtime/cpu/cpu_backend.h"

namespace plait {

std::shared_ptr<const Backend> make_backend(const SessionOptions& options) {
  const bool on_cuda = options.device == "cuda";
  require(on_cuda || options.device == "cpu",
          "the device '{}' is not available: there are 'cpu' and 'cuda'", options.device);
  const std::string_view reduced = on_cuda ? "tf32" : "bf16";
  require(options.precision == "fp32" || options.precision == reduced,
          "the precision must be 'fp32' or '{}' on '{}', got '{}'", reduced, options.device,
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
  const bool wants_bfloat16 = options.precision == "bf16";
  if (wants_bfloat16 && !cpu::has_bfloat16())
    warn("this CPU has no bfloat16 instructions, so precision 'bf16' runs in float32");
  const bool rounds = wants_bfloat16 && cpu::has_bfloat16();
  return cpu::make_backend(options.disabled_patterns, rounds ? DType::BFloat16 : DType::Float32);
}

Strings pattern_names() {
  Strings names{std::string(kCommonSubexpressions)};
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
