// Images with their channels last, [N, spatial..., C]: the layout in which a pixel is a row of a
// matrix product, and a vector holds several channels of it.
#pragma once

#include <algorithm>

#include "ops/nn/window.h"
#include "patterns/rewriter.h"
#include "plait/op/kernel_context.h"
#include "plait/op/node.h"

namespace plait {

/// These add a Transpose, or take one away.
Value to_channels_last(Builder& b, const Value& x);
Value to_channels_first(Builder& b, const Value& x);
/// Whether the value was just transposed from channels-last layout.
bool comes_from_channels_last(const Value& x);

/// The same for a shape.
template <class Size>
std::vector<Size> channels_last(std::vector<Size> shape) {
  std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  return shape;
}
template <class Size>
std::vector<Size> channels_first(std::vector<Size> shape) {
  std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  return shape;
}

/// The window of a convolution whose inputs are such an image, and weights as ONNX has them.
Window channels_last_window(const KernelContext& c);

/// These move a transpose from that layout past the ops that follow.
void add_channels_last_patterns(PatternSet& set);

}  // namespace plait
