// What convolution and pooling share.
#pragma once

#include "ops/nn/window.h"
#include "runtime/cuda/rules.h"

namespace plait::cuda {

/// An op that is like a registered one, but whose inputs and output all have their channels last.
Op channels_last_op(const PrivateOp& signature, OpHandle original);

kernels::Window kernel_window(const Window& window);

}  // namespace plait::cuda
