// What the kernels that call cuDNN share.
#pragma once

#include <cudnn.h>

#include "runtime/cuda/rules.h"

namespace plait::cuda {

/// The current queue's handle.
cudnnHandle_t cudnn();

/// Rules::add, for a kernel that reads and writes 16 bytes at a time, as cuDNN's do. A caller's
/// tensor can start at any element, and then the kernel gets an aligned copy.
KernelRule& add_aligned(Rules& rules, const std::string& op, Kernel kernel);

}  // namespace plait::cuda
