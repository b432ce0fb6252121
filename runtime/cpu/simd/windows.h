// Windows that slide over each channel on its own, in channels-last layout.
#pragma once

#include <cstdint>

namespace plait::cpu::simd {

/// A run of output pixels along the last spatial axis, whose windows have the same taps inside the
/// input. Tap t of pixel p is the `channels` floats at x + p * pixel_step + tap_offsets[t].
struct WindowRun {
  const float* x;
  int64_t pixel_step;
  const int64_t* tap_offsets;
  /// Where each tap's weights start.
  const int64_t* weight_offsets;
  int64_t taps;
  int64_t pixels, channels;
  /// Where the run starts in the output.
  int64_t first_pixel;
};

// These write the run's pixels from y on.

/// y = clamp(bias + the sum over the taps of x * w). The bias may be null.
void depthwise(const WindowRun& run, const float* weights, const float* bias, float low, float high,
               float* y);
/// y = the maximum over the taps. NaN wins.
void max_pool(const WindowRun& run, float* y);

}  // namespace plait::cpu::simd
