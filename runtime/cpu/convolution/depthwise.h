#pragma once

#include "plait/tensor.h"
#include "runtime/cpu/product/epilogue.h"
#include "runtime/cpu/simd/windows.h"

namespace plait::cpu {

/// The filters of a float convolution that has one for each channel. They are few, and kept as
/// float32.
class DepthwiseFilters {
 public:
  static bool suit(const Tensor& w, int64_t groups);
  explicit DepthwiseFilters(const Tensor& w);

  /// `epilogue` has a row for each pixel, as the run counts them.
  void apply(const simd::WindowRun& run, const Epilogue& epilogue) const;

 private:
  /// [taps, channels].
  Tensor weights_;
};

}  // namespace plait::cpu
