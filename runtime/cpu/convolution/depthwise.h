#pragma once

#include "plait/tensor.h"
#include "runtime/cpu/simd/map.h"
#include "runtime/cpu/simd/windows.h"

namespace plait::cpu {

/// The filters of a convolution that has one for each channel.
class DepthwiseFilters {
 public:
  static bool suit(const Shape& w, int64_t groups) {
    return groups > 1 && w[0] == groups && w[1] == 1;
  }
  DepthwiseFilters(const Tensor& w, simd::MapFunction activation);

  /// The bias and the run's residual may be null.
  void apply(const simd::WindowRun& run, const float* bias, const float* residual) const;

 private:
  /// [taps, channels].
  Tensor weights_;
  simd::MapFunction activation_;
};

}  // namespace plait::cpu
