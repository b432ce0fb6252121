#pragma once

#include "runtime/cpu/product/epilogue.h"
#include "runtime/cpu/product/weight_format.h"
#include "runtime/cpu/simd/windows.h"

namespace plait::cpu {

/// The filters of a convolution that has one for each channel. They are few, and kept as floats.
class DepthwiseFilters {
 public:
  static bool suit(const Tensor& w, int64_t groups);
  /// Only the zero points of `quantization` count.
  explicit DepthwiseFilters(const Tensor& w, const WeightMatrix& quantization = {});

  /// `epilogue` has a row for each pixel, as the run counts them.
  void apply(const simd::WindowRun& run, const Epilogue& epilogue) const;

 private:
  /// [taps, channels].
  Tensor weights_;
};

}  // namespace plait::cpu
