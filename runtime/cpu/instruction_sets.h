#pragma once

namespace plait::cpu {

enum class InstructionSet { Best, Avx2, Sse };

/// The most that the kernels may use, from the environment's PLAIT_MAX_ISA. The first call caps
/// Highway, so it must come before any weight is packed.
InstructionSet instruction_set_limit();

/// Whether the CPU has VNNI for 256 bits, as Intel's have since Alder Lake, and may use it.
bool has_avx_vnni();

}  // namespace plait::cpu
