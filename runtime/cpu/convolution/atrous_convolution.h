#pragma once

#include "ops/nn/window.h"
#include "runtime/cpu/product/product.h"

namespace plait::cpu {

/// A 2-D convolution whose taps lie so far apart that many fall in the padding, as in a segmenter's
/// pyramid. Each tap is a product of its own, on only the pixels for which it is inside the image.
class AtrousConvolution {
 public:
  static bool suits(const Tensor& w, const Attributes& attrs, DType precision);
  explicit AtrousConvolution(const Tensor& w);

  /// `scratch` has room for twice as many floats as the result has elements.
  void run(const Tensor& x, const Window& window, float* scratch, const Epilogue& epilogue) const;

 private:
  int64_t filters_, channels_;
  std::vector<PackedWeights> taps_;
};

}  // namespace plait::cpu
