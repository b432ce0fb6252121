#include "runtime/cpu/instruction_sets.h"

#include <hwy/targets.h>

#include <cstdlib>
#include <string_view>

#include "plait/op/check.h"

namespace plait::cpu {
namespace {

InstructionSet apply_limit() {
  const char* given = std::getenv("PLAIT_MAX_ISA");
  const std::string_view name = given ? given : "";
  if (name.empty()) return InstructionSet::Best;
  require(name == "avx2" || name == "sse", "PLAIT_MAX_ISA must be 'avx2' or 'sse', got '{}'", name);
  // Highway gives better targets lower bits.
  hwy::DisableTargets((name == "avx2" ? HWY_AVX2 : HWY_SSE4) - 1);
  return name == "avx2" ? InstructionSet::Avx2 : InstructionSet::Sse;
}

}  // namespace

InstructionSet instruction_set_limit() {
  static const InstructionSet limit = apply_limit();
  return limit;
}

bool has_avx_vnni() {
#if HWY_ARCH_X86
  return instruction_set_limit() == InstructionSet::Best && __builtin_cpu_supports("avxvnni");
#else
  return false;
#endif
}

}  // namespace plait::cpu
