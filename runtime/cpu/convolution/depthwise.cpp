#include "runtime/cpu/convolution/depthwise.h"

#include <cmath>

#include "runtime/cpu/simd/tiles.h"

namespace plait::cpu {

DepthwiseFilters::DepthwiseFilters(const Tensor& w, simd::MapFunction activation)
    : activation_(activation) {
  const int64_t channels = w.dim(0), taps = w.size() / channels;
  weights_ = Tensor::uninitialized(DType::Float32, {taps, channels});
  simd::transpose(w.data<float>(), taps, weights_.data<float>(), channels, channels, taps);
}

void DepthwiseFilters::apply(const simd::WindowRun& run, const float* bias,
                             const float* residual) const {
  const bool clamps = activation_.op == simd::MapOp::Clamp && !residual;
  simd::depthwise(run, weights_.data<float>(), bias, clamps ? activation_.alpha : -INFINITY,
                  clamps ? activation_.beta : INFINITY);
  if (residual) simd::add_in_place(run.y, residual, run.pixels * run.channels);
  if (!clamps) simd::map_in_place(activation_, run.y, run.pixels * run.channels);
}

}  // namespace plait::cpu
