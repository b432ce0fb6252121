#include "runtime/cpu/convolution/image_patches.h"

#include <algorithm>

#include "base/parallel.h"

namespace plait::cpu {
namespace {

// Each offset becomes `count` of them, `step` apart.
void spread(Ints& offsets, int64_t count, int64_t step) {
  Ints result;
  result.reserve(offsets.size() * count);
  for (const int64_t offset : offsets) {
    for (int64_t i = 0; i < count; ++i) result.push_back(offset + i * step);
  }
  offsets = std::move(result);
}

}  // namespace

ImagePatches::ImagePatches(Window window, int64_t images, int64_t channels, int64_t groups)
    : window_(std::move(window)), images_(images), channels_(channels) {
  const Window& w = window_;
  for (int axis = 0; axis < w.rank(); ++axis) {
    padded_.push_back(w.pads_begin[axis] + w.input[axis] + std::max<int64_t>(w.overhang(axis), 0));
  }
  const Ints strides = strides_of(padded_);
  patches_ = {{images}, {product(Shape{product(padded_), channels})}, {0}};
  for (int axis = 0; axis < w.rank(); ++axis) {
    patches_.sizes.push_back(w.output[axis]);
    patches_.steps.push_back(w.strides[axis] * strides[axis] * channels);
    // Neighbouring taps along the last axis are neighbours in memory, and so one segment.
    const bool contiguous = axis == w.rank() - 1 && w.dilations[axis] == 1 && groups == 1;
    if (!contiguous)
      spread(patches_.segment_offsets, w.kernel[axis],
             w.dilations[axis] * strides[axis] * channels);
  }
}

int64_t ImagePatches::padded_size() const {
  // Counted in bytes first, so that those cannot overflow either.
  const int64_t bytes = product(Shape{images_, product(padded_), channels_, sizeof(float)});
  return padded_ == window_.input ? 0 : bytes / sizeof(float);
}

const float* ImagePatches::source(const float* x, float* copy, float padding) const {
  const Window& w = window_;
  if (padded_ == w.input) return x;
  const int64_t pixels = product(Shape{images_, product(padded_)}), width = padded_.back();
  parallel_for(pixels, channels_ / 2 + 1, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin / width; line * width < end; ++line) {
      int64_t rest = line, source_line = 0, lines = 1;
      bool inside = true;
      for (int axis = w.rank() - 2; axis >= 0; --axis) {
        const int64_t position = rest % padded_[axis] - w.pads_begin[axis];
        inside &= 0 <= position && position < w.input[axis];
        source_line += position * lines;
        lines *= w.input[axis];
        rest /= padded_[axis];
      }
      source_line += rest * lines;
      const int64_t from = std::max(begin, line * width), to = std::min(end, (line + 1) * width);
      const int64_t first = line * width + w.pads_begin.back();
      const int64_t left = std::clamp(first, from, to),
                    right = inside ? std::clamp(first + w.input.back(), from, to) : left;
      std::fill(copy + from * channels_, copy + left * channels_, padding);
      if (left < right) {
        const int64_t source_pixel = source_line * w.input.back() + left - first;
        std::copy_n(x + source_pixel * channels_, (right - left) * channels_,
                    copy + left * channels_);
      }
      std::fill(copy + right * channels_, copy + to * channels_, padding);
    }
  });
  return copy;
}

}  // namespace plait::cpu
