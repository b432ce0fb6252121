// The way back through a run of windows. `dy` starts at the run's first pixel, and `dx` is laid out
// as the run's x.
#pragma once

#include "runtime/cpu/simd/windows.h"

namespace plait::cpu::simd {

/// For MaxPool: adds dy at each window's largest element, the first of equal ones or the last NaN.
void add_to_largest(const WindowRun& run, const float* dy, float* dx);

/// For depthwise convolution. Weights are [taps, channels].
void add_weighted(const WindowRun& run, const float* dy, const float* weights, float* dx);
void add_weight_gradient(const WindowRun& run, const float* dy, float* dw);

/// The taps of each pixel as a row of `depth` floats: `channels` for each tap, from
/// `first_channel`.
struct PatchRows {
  float* data;
  int64_t depth, first_channel, channels;
};
/// Taps in the padding become zeros.
void gather_patches(const WindowRun& run, const PatchRows& rows);
void add_patches(const WindowRun& run, const PatchRows& rows, float* dx);

}  // namespace plait::cpu::simd
