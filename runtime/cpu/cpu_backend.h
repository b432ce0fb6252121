#pragma once

#include "runtime/backend/backend.h"

namespace plait::cpu {

/// Products round their float operands to `precision`.
std::shared_ptr<const Backend> make_backend(Strings disabled_patterns,
                                            DType precision = DType::Float32);
/// Whether the CPU can multiply in bfloat16. Setting PLAIT_EMULATE_BF16 makes it so, though slowly.
bool has_bfloat16();
/// The back end's own rewrites.
PatternSet all_patterns();
/// The registered ops that it has a fast path for.
Strings fast_ops();

}  // namespace plait::cpu
