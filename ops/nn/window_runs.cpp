#include "ops/nn/window_runs.h"

#include <algorithm>

#include "plait/op/dims.h"

namespace plait {
namespace {

// The first i >= 0 for which i * step >= bound.
int64_t first_reaching(int64_t bound, int64_t step) {
  return bound <= 0 ? 0 : (bound + step - 1) / step;
}

std::vector<WindowRun> runs_along(const Window& w, int axis) {
  const int64_t stride = w.strides[axis];
  const int64_t dilation = w.dilations[axis];
  const int64_t pad = w.pads_begin[axis];
  // Other taps read padding at every position.
  const int64_t first_tap = first_reaching(pad - (w.output[axis] - 1) * stride, dilation);
  const int64_t end_tap = std::min(w.kernel[axis], first_reaching(pad + w.input[axis], dilation));
  std::vector<WindowRun> runs;
  for (int64_t tap = first_tap; tap < end_tap; ++tap) {
    const int64_t offset = tap * dilation - pad;
    const int64_t begin = first_reaching(-offset, stride);
    const int64_t end = std::min(w.output[axis], first_reaching(w.input[axis] - offset, stride));
    if (begin < end) {
      runs.push_back({tap, begin, begin * stride + offset, end - begin});
    } else if (begin > 0) {
      // The windows step over the input here, and will until the one before `begin` reaches it.
      tap = first_reaching(pad - (begin - 1) * stride, dilation) - 1;
    }
  }
  return runs;
}

}  // namespace

std::vector<WindowRun> window_runs(const Window& w) {
  // The other axes of an empty image may be of any length.
  if (product(w.input) == 0 || product(w.output) == 0) return {};
  std::vector<WindowRun> runs{{0, 0, 0, 1}};
  for (int axis = 0; axis < w.rank(); ++axis) {
    // Each position of a run along the axis before becomes a row of runs along this one.
    const int64_t outer_stride = axis == 0 ? 0 : w.strides[axis - 1];
    const std::vector<WindowRun> row = runs_along(w, axis);
    std::vector<WindowRun> longer;
    for (const WindowRun& outer : runs) {
      for (int64_t i = 0; i < outer.count; ++i) {
        for (const WindowRun& inner : row) {
          longer.push_back({.tap = outer.tap * w.kernel[axis] + inner.tap,
                            .output = (outer.output + i) * w.output[axis] + inner.output,
                            .input = (outer.input + i * outer_stride) * w.input[axis] + inner.input,
                            .count = inner.count});
        }
      }
    }
    runs = std::move(longer);
  }
  return runs;
}

}  // namespace plait
