#pragma once

#include "runtime/cuda/kernels/types.h"

namespace plait::cuda {

/// False on a GPU that is newer than NVRTC, which can then make no code for it.
bool can_generate_kernels();

/// Runs an element-wise program as a kernel of its own, which NVRTC compiles when the process first
/// meets its instructions. Shapes and constants are arguments, so one kernel serves them all.
void launch_generated(const kernels::Map& map);

}  // namespace plait::cuda
