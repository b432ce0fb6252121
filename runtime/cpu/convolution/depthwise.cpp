#include "runtime/cpu/convolution/depthwise.h"

#include <algorithm>

#include "runtime/cpu/thread_memory.h"

namespace plait::cpu {

bool DepthwiseFilters::suit(const Tensor& w, int64_t groups) {
  return is_float(w.dtype()) && groups > 1 && w.dim(0) == groups && w.dim(1) == 1;
}

DepthwiseFilters::DepthwiseFilters(const Tensor& w) {
  const int64_t channels = w.dim(0), taps = w.size() / channels;
  const Tensor floats = w.astype(DType::Float32);
  weights_ = Tensor::uninitialized(DType::Float32, {taps, channels});
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      weights_.data<float>()[tap * channels + channel] = floats.data<float>()[channel * taps + tap];
    }
  }
}

void DepthwiseFilters::apply(const simd::WindowRun& run, const Epilogue& epilogue) const {
  const float* weights = weights_.data<float>();
  if (epilogue.stays_float() && !epilogue.residual) {
    const Epilogue e = epilogue.from(run.first_pixel, 0);
    simd::depthwise(run, weights, e.bias, e.low(), e.high(), e.floats());
    return e.activate(run.pixels, run.channels);
  }
  constexpr int64_t kPixelsAtOnce = 24;
  static thread_local ThreadMemory memory;
  float* sums = memory.floats(kPixelsAtOnce * run.channels);
  for (int64_t done = 0; done < run.pixels; done += kPixelsAtOnce) {
    simd::WindowRun part = run;
    part.x += done * run.pixel_step;
    part.pixels = std::min(kPixelsAtOnce, run.pixels - done);
    simd::depthwise(part, weights, nullptr, -INFINITY, INFINITY, sums);
    simd::finish({sums, run.channels}, epilogue.from(run.first_pixel + done, 0), part.pixels,
                 run.channels);
  }
}

}  // namespace plait::cpu
