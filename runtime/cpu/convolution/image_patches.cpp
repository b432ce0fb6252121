#include "runtime/cpu/convolution/image_patches.h"

#include <algorithm>
#include <atomic>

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

ImagePatches::ImagePatches(Window window, int64_t images, int64_t groups, const PixelForm& form)
    : window_(std::move(window)), images_(images), groups_(groups), form_(form) {
  const int64_t pixel_bytes = groups * form.bytes;
  const Window& w = window_;
  for (int axis = 0; axis < w.rank(); ++axis) {
    padded_.push_back(w.pads_begin[axis] + w.input[axis] + std::max<int64_t>(w.overhang(axis), 0));
  }
  const Ints strides = strides_of(padded_);
  patches_ = {{images}, {product(Shape{product(padded_), pixel_bytes})}, {0}};
  for (int axis = 0; axis < w.rank(); ++axis) {
    patches_.sizes.push_back(w.output[axis]);
    patches_.strides.push_back(w.strides[axis] * strides[axis] * pixel_bytes);
    // Neighbouring taps along the last axis are neighbours in memory, and so one segment.
    const bool contiguous = axis == w.rank() - 1 && w.dilations[axis] == 1 && groups == 1;
    if (!contiguous)
      spread(patches_.segment_offsets, w.kernel[axis],
             w.dilations[axis] * strides[axis] * pixel_bytes);
  }
}

bool ImagePatches::is_matrix() const {
  return product(window_.kernel) == 1 && window_.output == window_.input &&
         padded_ == window_.input;
}

// The copy, and then a pixel of padding in that form and as x would have it.
int64_t ImagePatches::scratch_bytes() const {
  const int64_t copy = product(Shape{images_, product(padded_), groups_, form_.bytes});
  if (padded_ == window_.input && form_.is_plain) return 0;
  return copy + groups_ * (form_.bytes + form_.channels * size_of(form_.dtype));
}

const std::byte* ImagePatches::source(const void* image, uint8_t padding, void* scratch) const {
  const Window& w = window_;
  const auto* x = static_cast<const std::byte*>(image);
  if (padded_ == w.input && form_.is_plain) return x;
  const int64_t pixels = images_ * product(padded_), width = padded_.back();
  const int64_t x_bytes = groups_ * form_.channels * size_of(form_.dtype);
  const int64_t bytes = groups_ * form_.bytes;
  auto* copy = static_cast<std::byte*>(scratch);
  std::byte* blank = copy + pixels * bytes;
  std::fill_n(blank + bytes, x_bytes, std::byte{padding});
  form_.prepare(blank + bytes, groups_, blank);
  const auto pad = [=](int64_t from, int64_t to) {
    for (int64_t pixel = from; pixel < to; ++pixel) std::copy_n(blank, bytes, copy + pixel * bytes);
  };
  std::atomic<bool> is_declined = false;
  parallel_for(pixels, bytes / 8 + 1, [&](int64_t begin, int64_t end) {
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
      pad(from, left);
      if (left < right) {
        const int64_t source_pixel = source_line * w.input.back() + left - first;
        if (!form_.prepare(x + source_pixel * x_bytes, (right - left) * groups_,
                           copy + left * bytes))
          is_declined = true;
      }
      pad(right, to);
    }
  });
  return is_declined ? nullptr : copy;
}

}  // namespace plait::cpu
