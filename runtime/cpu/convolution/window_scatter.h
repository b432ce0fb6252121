// Adding to the input's side of windows that overlap, on several threads.
#pragma once

#include "runtime/cpu/convolution/window_sweep.h"

namespace plait::cpu {

/// Visits the runs of some output pixels, which are counted through all images, on this thread.
void for_each_run(const WindowSweep& sweep, Range pixels, const float* x,
                  Callback<const simd::WindowRun&> visit);

/// Makes dx zero, and has `add` add the share of each output pixel, which takes `cost` operations.
/// Pixels that are under way at once have no input in common.
void scatter_over_windows(const Window& window, int64_t images, int64_t channels, int64_t cost,
                          float* dx, Callback<Range> add);

}  // namespace plait::cpu
