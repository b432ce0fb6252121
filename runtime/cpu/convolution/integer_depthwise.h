#pragma once

#include <vector>

#include "ops/nn/window.h"
#include "runtime/cpu/product/epilogue.h"
#include "runtime/cpu/product/weight_format.h"

namespace plait::cpu {

/// A convolution of 8-bit numbers that has one filter for each channel.
///
/// The product's instruction sums a step of 4 bytes, or 2 shorts, in each lane. Here a step runs
/// down so many lines of the image, which are first interleaved. If the filters are lower than
/// their steps, several lines of the result share them: two, for 3×3 filters.
struct IntegerDepthwise {
  /// `attrs` are those of Conv.
  static bool suits(const Tensor& w, const Attributes& attrs);
  /// Only the zero points of `quantization` count.
  IntegerDepthwise(const Tensor& w, const WeightMatrix& quantization, const Attributes& attrs);

  /// x is channels-last. See Product for its zero point.
  void run(const Tensor& x, uint8_t x_zero, const Window& window, const Epilogue& epilogue) const;

  int64_t channels, height, width;
  /// The lines in a step, the steps down a filter, and the lines of the result that share them.
  int64_t step_depth, steps, band_lines;
  /// Less their zero points: a step for each [line of a band, step, column of a filter, channel].
  /// The channels are filled up to whole vectors.
  Tensor weights;
  /// Of each filter.
  std::vector<int32_t> weight_sums;
};

}  // namespace plait::cpu
