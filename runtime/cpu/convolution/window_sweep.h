#pragma once

#include "base/parallel.h"
#include "ops/nn/window.h"
#include "runtime/cpu/product/matrix.h"
#include "runtime/cpu/simd/windows.h"

namespace plait::cpu {

/// Cuts a window's way over a channels-last image into runs of pixels that have the same taps
/// inside it, so that depthwise convolution and pooling need neither padding nor bounds checks.
class WindowSweep {
 public:
  WindowSweep(Window window, int64_t images, int64_t channels);

  /// Calls visit on every run, in parallel. Weights are taken to be laid out [taps, channels].
  void run(const float* x, Callback<const simd::WindowRun&> visit) const;
  /// The same on this thread, for some pixels of one line of the output, which starts at
  /// `first_pixel`. Lines
  /// run along the last axis, and are counted through all images. Line i of the input is at place
  /// i % ring_lines of x.
  void run_line(int64_t line, Range pixels, const float* x, int64_t ring_lines, int64_t first_pixel,
                Callback<const simd::WindowRun&> visit) const;

  const Window& window() const { return window_; }

 private:
  /// The taps [first, last) along the last axis that the output pixels [begin, end) have.
  struct Stretch {
    int64_t begin, end, first, last;
  };

  Window window_;
  int64_t images_, channels_;
  std::vector<Stretch> stretches_;
};

}  // namespace plait::cpu
