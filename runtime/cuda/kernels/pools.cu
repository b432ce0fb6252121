// MaxPool, its gradient and AveragePool. A thread takes each element of the result.
#include "runtime/cuda/kernels/windows.h"

namespace plait::cuda::kernels {
namespace {

// Calls visit(input) on each tap within the padding, where input may be kInPadding. The usual
// windows, of two axes, need no division for each tap.
template <class Visit>
__device__ __forceinline__ void for_each_input(const Window& window, Index output, Visit visit) {
  if (window.rank != 2) {
    for (Index tap = 0; tap < window.taps; ++tap) {
      if (const Index input = input_of(window, output, tap); input != kBeyondPadding) visit(input);
    }
    return;
  }
  const Window::Axis &columns = window.axes[0], &rows = window.axes[1];
  const Index top = output / columns.output * rows.stride - rows.pad_begin;
  const Index left = output % columns.output * columns.stride - columns.pad_begin;
  for (Index i = 0, y = top; i < rows.kernel && y < rows.input + rows.pad_end;
       ++i, y += rows.dilation) {
    for (Index j = 0, x = left; j < columns.kernel && x < columns.input + columns.pad_end;
         ++j, x += columns.dilation) {
      const bool is_inside = y >= 0 && y < rows.input && x >= 0 && x < columns.input;
      visit(is_inside ? y * columns.input + x : kInPadding);
    }
  }
}

// Calls visit(output) on each window that has the input, and perhaps on some that dilation makes
// pass over it.
template <class Visit>
__device__ __forceinline__ void for_each_output(const Window& window, Index input, Visit visit) {
  if (window.rank != 2) {
    for (Index tap = 0; tap < window.taps; ++tap) {
      if (const Index output = output_of(window, input, tap); output >= 0) visit(output);
    }
    return;
  }
  const Window::Axis &columns = window.axes[0], &rows = window.axes[1];
  const Index y = input / columns.input + rows.pad_begin;
  const Index x = input % columns.input + columns.pad_begin;
  const auto reaches = [](const Window::Axis& axis, Index output, Index at) {
    return output >= 0 && output * axis.stride + (axis.kernel - 1) * axis.dilation >= at;
  };
  const Index last_column = smaller(x / columns.stride, columns.output - 1);
  for (Index i = smaller(y / rows.stride, rows.output - 1); reaches(rows, i, y); --i) {
    for (Index j = last_column; reaches(columns, j, x); --j) visit(i * columns.output + j);
  }
}

__device__ Index column_major(const Window& window, Index row_major) {
  Index offset = 0;
  for (int i = 0; i < window.rank; ++i) {
    offset = offset * window.axes[i].input + row_major % window.axes[i].input;
    row_major /= window.axes[i].input;
  }
  return offset;
}

// Element i of [planes, own, channels], beside a tensor of [planes, other, channels].
struct Place {
  __device__ Place(Index i, Index own, Index other, Index channels)
      : pixel(i / channels % own),
        first(i / channels / own * other * channels + i % channels),
        step(channels) {}

  __device__ Index in_other(Index other_pixel) const { return first + other_pixel * step; }

  Index pixel;
  Index first;
  Index step;
};

// The first maximum wins, and the last NaN before it. A window that holds only padding has the
// index -1.
template <class T>
__device__ void pool_maximum(const Pool& a, const Place& place, Index i) {
  T best = 0;
  Index chosen = -1;
  for_each_input(a.window, place.pixel, [&](Index input) {
    if (input < 0) return;
    const T x = load<T>(a.x, place.in_other(input));
    if (chosen >= 0 && !(x > best || x != x)) return;
    best = x;
    chosen = input;
  });
  if (chosen >= 0) {
    copy_element(a.x, place.in_other(chosen), a.y.data, i);
  } else {
    store<double>(a.y, i, a.x.type == Type::UInt64 ? 0 : -infinity());
  }
  if (!a.indices) return;
  a.indices[i] =
      chosen < 0 ? -1 : place.in_other(a.column_major ? column_major(a.window, chosen) : chosen);
}

__device__ void pool_mean(const Pool& a, const Place& place, Index i) {
  double total = 0;
  Index count = 0;
  for_each_input(a.window, place.pixel, [&](Index input) {
    if (input >= 0) total += load<double>(a.x, place.in_other(input));
    count += input >= 0 || a.kind == Pool::AverageWithPads;
  });
  store(a.y, i, total / double(larger<Index>(count, 1)));
}

template <class T>
__global__ void pool(const __grid_constant__ Pool a) {
  for (Index i = first_item(); i < a.planes * a.window.outputs * a.channels; i += item_step()) {
    const Place place(i, a.window.outputs, a.window.inputs, a.channels);
    a.kind == Pool::Max ? pool_maximum<T>(a, place, i) : pool_mean(a, place, i);
  }
}

template <class T>
__global__ void unpool(const __grid_constant__ Unpool a) {
  for (Index i = first_item(); i < a.planes * a.window.inputs * a.channels; i += item_step()) {
    const Place place(i, a.window.inputs, a.window.outputs, a.channels);
    T total = 0;
    for_each_output(a.window, place.pixel, [&](Index output) {
      if (a.indices[place.in_other(output)] == i) total += load<T>(a.dy, place.in_other(output));
    });
    store(a.dx, i, total);
  }
}

}  // namespace

cudaError_t launch(const Pool& a, cudaStream_t stream) {
  // In the order of Domain.
  void (*const by_domain[])(Pool) = {pool<float>, pool<double>, pool<Index>, pool<Bits>};
  return start(by_domain[int(domain_of(a.x.type))],
               grid_for(a.planes * a.window.outputs * a.channels), a, stream);
}

cudaError_t launch(const Unpool& a, cudaStream_t stream) {
  return start(a.dx.type == Type::Float64 ? unpool<double> : unpool<float>,
               grid_for(a.planes * a.window.inputs * a.channels), a, stream);
}

}  // namespace plait::cuda::kernels
