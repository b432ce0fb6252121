// Chooses the method for each of the three products.
#include "runtime/cpu/convolution/variable_convolution.h"

#include <algorithm>

#include "runtime/cpu/convolution/depthwise.h"
#include "runtime/cpu/convolution/patch_gradients.h"
#include "runtime/cpu/convolution/unfolded_convolution.h"
#include "runtime/cpu/convolution/window_sweep.h"
#include "runtime/cpu/convolution/winograd_convolution.h"

namespace plait::cpu {
namespace {

bool all_are(const Ints& sizes, int64_t size) {
  return std::ranges::count(sizes, size) == std::ssize(sizes);
}

bool is_pointwise(const VariableConvolution& c) {
  return c.groups == 1 && all_are(c.window.kernel, 1) && all_are(c.window.strides, 1) &&
         all_are(c.window.pads_begin, 0) && c.window.input == c.window.output;
}

bool suits_winograd(const VariableConvolution& c, const Tensor& w) {
  // With fewer channels, the transforms cost what the multiplications save.
  constexpr int64_t kFewestChannels = 16;
  const Window& window = c.window;
  return c.groups == 1 && window.rank() == 2 && all_are(window.kernel, 3) &&
         all_are(window.strides, 1) && all_are(window.dilations, 1) &&
         std::min(w.dim(0), w.dim(1)) >= kFewestChannels &&
         WinogradTiles::pay(c.images, window.output[0], window.output[1]);
}

// With a stride of 1, dx is a convolution of dy with the flipped filters, through this window.
std::optional<Window> reversed(const Window& window) {
  if (!all_are(window.strides, 1)) return std::nullopt;
  Window back = window;
  std::swap(back.input, back.output);
  for (int axis = 0; axis < back.rank(); ++axis) {
    back.pads_begin[axis] = window.extent(axis) - 1 - window.pads_begin[axis];
    back.pads_end[axis] = back.overhang(axis);
    if (back.pads_begin[axis] < 0) return std::nullopt;
  }
  return back;
}

// Its filters: within each group, channels and filters trade places.
Tensor flipped(const Tensor& w, int64_t groups) {
  const int64_t filters = w.dim(0) / groups, channels = w.dim(1);
  const int64_t taps = w.size() / (w.dim(0) * channels);
  Shape shape = w.shape();
  shape[0] = groups * channels;
  shape[1] = filters;
  Tensor result = Tensor::uninitialized(DType::Float32, shape);
  parallel_for(shape[0], filters * taps, [&](int64_t begin, int64_t end) {
    float* to = result.data<float>() + begin * filters * taps;
    for (int64_t row = begin; row < end; ++row) {
      const float* from =
          w.data<float>() + (row / channels * filters * channels + row % channels) * taps;
      for (int64_t i = 0; i < filters; ++i, from += channels * taps)
        to = std::reverse_copy(from, from + taps, to);
    }
  });
  return result;
}

// For the methods that write plain sums.
void finish_in_place(const Epilogue& y, int64_t rows) {
  if (!y.bias && !y.residual && y.activation.op == simd::MapOp::Copy) return;
  parallel_for(rows, y.stride, [&](int64_t begin, int64_t end) {
    const Epilogue part = y.from(begin, 0);
    simd::finish({part.y, y.stride}, part, end - begin, y.stride);
  });
}

void convolve_directly(const VariableConvolution& c, const Window& window, const float* x,
                       const Tensor& w, const Epilogue& y) {
  if (DepthwiseFilters::suit(w, c.groups)) {
    const DepthwiseFilters filters(w);
    return WindowSweep(window, c.images, c.groups).run(x, [&](const simd::WindowRun& run) {
      filters.apply(run, y);
    });
  }
  const DirectConvolution direct(w, c.groups, {.precision = c.precision});
  const ImagePatches image = direct.patches_for(window, c.images, DType::Float32);
  direct.run(image, x, 0, c.host.scratch(image.scratch_bytes()), y);
}

// y = x @ w, for each pixel.
void multiply_pixels(const VariableConvolution& c, const float* x, WeightMatrix w,
                     const Epilogue& y) {
  w.precision = c.precision;
  const WeightFormat& format = *format_for(w);
  multiply({.m = c.pixels(),
            .n = w.columns,
            .k = w.depth,
            .a = {x, w.depth, 1},
            .packed_b = pack(format, w, c.host.scratch(packed_bytes(format, w))),
            .epilogue = y});
}

}  // namespace

void VariableConvolution::output(const float* x, const Tensor& w, const Epilogue& y) const {
  if (suits_winograd(*this, w)) {
    WinogradTiles tiles(x, images, w.dim(1), window);
    winograd_convolve(tiles, FilterTaps::of(w), y, host);
    if (tiles.has_outliers()) tiles.mend_outliers({w, 1, {}}, y);
  } else if (is_pointwise(*this)) {
    multiply_pixels(*this, x, {{w.raw(), 1, w.dim(1)}, w.dim(1), w.dim(0)}, y);
  } else if (UnfoldedConvolution::suits(w.shape(), pixels(), groups)) {
    UnfoldedConvolution(window, images, w.shape()).output(x, w.data<float>(), y.floats(), host);
    finish_in_place(y, pixels());
  } else {
    convolve_directly(*this, window, x, w, y);
  }
}

void VariableConvolution::input_gradient(const float* dy, const Tensor& w,
                                         const Epilogue& dx) const {
  const std::optional<Window> back = reversed(window);
  if (back && suits_winograd(*this, w)) {
    WinogradTiles tiles(dy, images, w.dim(0), *back);
    winograd_convolve(tiles, FilterTaps::of(w).transposed(), dx, host);
    if (tiles.has_outliers()) tiles.mend_outliers({flipped(w, 1), 1, {}}, dx);
    return;
  }
  if (is_pointwise(*this))
    return multiply_pixels(*this, dy, {{w.raw(), w.dim(1), 1}, w.dim(0), w.dim(1)}, dx);
  if (UnfoldedConvolution::suits(w.shape(), pixels(), groups)) {
    UnfoldedConvolution(window, images, w.shape())
        .input_gradient(dy, w.data<float>(), dx.floats(), host);
  } else if (back && (groups > 1 || w.dim(1) >= w.dim(0) / 4)) {  // else it has too few columns
    return convolve_directly(*this, *back, dy, flipped(w, groups), dx);
  } else {
    scatter_input_gradient(*this, dy, w, dx.floats());
  }
  finish_in_place(dx, images * product(window.input));
}

void VariableConvolution::weight_gradient(const float* dy, const float* x, Tensor& dw) const {
  if (suits_winograd(*this, dw)) {
    WinogradTiles tiles(x, images, dw.dim(1), window);
    if (winograd_weight_gradient(tiles, dy, dw, host)) return;
  }
  if (UnfoldedConvolution::suits(dw.shape(), pixels(), groups)) {
    UnfoldedConvolution(window, images, dw.shape()).weight_gradient(dy, x, dw.data<float>(), host);
  } else {
    gather_weight_gradient(*this, dy, x, is_pointwise(*this), dw);
  }
}

}  // namespace plait::cpu
