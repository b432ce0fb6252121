// A convolution whose weights change from run to run, as in training, and its two gradients.
#pragma once

#include "ir/kernel_context.h"
#include "ops/nn/window.h"
#include "runtime/cpu/product/epilogue.h"

namespace plait::cpu {

/// y = Conv(x, w), with channels-last images and weights as ONNX has them. None of them is empty.
struct VariableConvolution {
  void output(const float* x, const Tensor& w, const Epilogue& y) const;
  void input_gradient(const float* dy, const Tensor& w, const Epilogue& dx) const;
  void weight_gradient(const float* dy, const float* x, Tensor& dw) const;

  int64_t pixels() const { return images * product(window.output); }

  Window window;
  int64_t images, groups;
  /// See WeightMatrix.
  DType precision;
  KernelHost& host;
};

}  // namespace plait::cpu
