// The gradients of any convolution, as products with the patches of a few pixels at a time.
#pragma once

#include "runtime/cpu/convolution/variable_convolution.h"

namespace plait::cpu {

/// dy @ w is the gradient of the patches, and is added to where they lie.
void scatter_input_gradient(const VariableConvolution& c, const float* dy, const Tensor& w,
                            float* dx);
/// dw = dy^T @ patches. If `is_pointwise`, the patches are x itself.
void gather_weight_gradient(const VariableConvolution& c, const float* dy, const float* x,
                            bool is_pointwise, Tensor& dw);

}  // namespace plait::cpu
