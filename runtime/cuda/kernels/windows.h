// Which elements a sliding window joins, in any geometry.
#pragma once

#include "runtime/cuda/kernels/common.h"

namespace plait::cuda::kernels {

constexpr Index kInPadding = -1;
constexpr Index kBeyondPadding = -2;

/// The offset in a plane of x that a tap reads for an output, or one of the two above.
inline __device__ Index input_of(const Window& window, Index output, Index tap) {
  Index offset = 0;
  Index stride = 1;
  bool is_inside = true;
  for (int i = 0; i < window.rank; ++i) {
    const Window::Axis& axis = window.axes[i];
    const Index at =
        output % axis.output * axis.stride + tap % axis.kernel * axis.dilation - axis.pad_begin;
    if (at >= axis.input + axis.pad_end) return kBeyondPadding;
    is_inside &= at >= 0 && at < axis.input;
    offset += at * stride;
    stride *= axis.input;
    output /= axis.output;
    tap /= axis.kernel;
  }
  return is_inside ? offset : kInPadding;
}

/// The output for which a tap reads an input; negative if there is none.
inline __device__ Index output_of(const Window& window, Index input, Index tap) {
  Index offset = 0;
  Index stride = 1;
  for (int i = 0; i < window.rank; ++i) {
    const Window::Axis& axis = window.axes[i];
    const Index start = input % axis.input + axis.pad_begin - tap % axis.kernel * axis.dilation;
    if (start < 0 || start % axis.stride != 0 || start / axis.stride >= axis.output) return -1;
    offset += start / axis.stride * stride;
    stride *= axis.output;
    input /= axis.input;
    tap /= axis.kernel;
  }
  return offset;
}

}  // namespace plait::cuda::kernels
