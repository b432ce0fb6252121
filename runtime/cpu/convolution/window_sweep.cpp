#include "runtime/cpu/convolution/window_sweep.h"

#include <algorithm>

#include "ir/axes.h"

namespace plait::cpu {
namespace {

// The taps of an output position that fall inside the input, along one axis.
std::pair<int64_t, int64_t> taps_inside(const Window& w, int axis, int64_t position) {
  const int64_t start = position * w.strides[axis] - w.pads_begin[axis], step = w.dilations[axis];
  const auto taps_before = [&](int64_t limit) {
    return std::min(pieces_for(std::max<int64_t>(limit - start, 0), step), w.kernel[axis]);
  };
  return {taps_before(0), taps_before(w.input[axis])};
}

struct Taps {
  Ints inputs, weights;

  void reset(int64_t input) {
    inputs.assign(1, input);
    weights.assign(1, 0);
  }

  // Becomes `outer` with one more axis, of which the taps [first, last) count. Offsets are in
  // units of `scale` floats.
  void extend(const Taps& outer, const Window& w, int axis, int64_t position, int64_t first,
              int64_t last, int64_t scale) {
    inputs.clear();
    weights.clear();
    const int64_t start = position * w.strides[axis] - w.pads_begin[axis];
    for (size_t t = 0; t < outer.inputs.size(); ++t) {
      for (int64_t k = first; k < last; ++k) {
        inputs.push_back((outer.inputs[t] * w.input[axis] + start + k * w.dilations[axis]) * scale);
        weights.push_back((outer.weights[t] * w.kernel[axis] + k) * scale);
      }
    }
  }
};

}  // namespace

WindowSweep::WindowSweep(Window window, int64_t images, int64_t channels)
    : window_(std::move(window)), images_(images), channels_(channels) {
  for (int64_t position = 0; position < window_.output.back(); ++position) {
    const auto [first, last] = taps_inside(window_, window_.rank() - 1, position);
    if (stretches_.empty() || stretches_.back().first != first || stretches_.back().last != last) {
      stretches_.push_back({position, position, first, last});
    }
    ++stretches_.back().end;
  }
}

void WindowSweep::run(const float* x, Callback<const simd::WindowRun&> visit) const {
  const int64_t width = window_.output.back();
  const int64_t cost = channels_ * std::min<int64_t>(product(window_.kernel), 1 << 20) / 4 + 1;
  parallel_for(images_ * product(window_.output), cost, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin / width; line * width < end; ++line) {
      run_line(line, {begin - line * width, end - line * width}, x, INT64_MAX, line * width, visit);
    }
  });
}

void WindowSweep::run_line(int64_t line, Range pixels, const float* x, int64_t ring_lines,
                           int64_t first_pixel, Callback<const simd::WindowRun&> visit) const {
  const Window& w = window_;
  const int last_axis = w.rank() - 1;
  static thread_local Taps outer, taps;
  int64_t lines = product(std::span(w.output).first(last_axis)), rest = line % lines;
  outer.reset(line / lines);
  for (int axis = 0; axis < last_axis; ++axis) {
    lines /= w.output[axis];
    const auto [first, last] = taps_inside(w, axis, rest / lines);
    taps.extend(outer, w, axis, rest / lines, first, last, 1);
    std::swap(outer, taps);
    rest %= lines;
  }
  for (int64_t& input_line : outer.inputs) input_line %= ring_lines;
  for (const Stretch& stretch : stretches_) {
    const int64_t from = std::max(stretch.begin, pixels.begin),
                  to = std::min(stretch.end, pixels.end);
    if (from >= to) continue;
    taps.extend(outer, w, last_axis, from, stretch.first, stretch.last, channels_);
    visit({.x = x,
           .pixel_step = w.strides.back() * channels_,
           .tap_offsets = taps.inputs.data(),
           .weight_offsets = taps.weights.data(),
           .taps = std::ssize(taps.inputs),
           .pixels = to - from,
           .channels = channels_,
           .first_pixel = first_pixel + from});
  }
}

}  // namespace plait::cpu
