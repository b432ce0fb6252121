// Pooling over sliding windows, and over whole images.
#include <algorithm>
#include <limits>

#include "base/parallel.h"
#include "ops/nn/convolution.h"
#include "ops/nn/families.h"
#include "ops/nn/formulas.h"
#include "ops/nn/window_runs.h"

namespace plait {
namespace {

Dims pooled_shape(const Attributes& attrs, const Dims& x) {
  const SymbolicWindow window = pool_window(attrs, x);
  return image_shape(x[0], x[1], window.output);
}

void pool_shape(ShapeContext& c) {
  const Dims y = pooled_shape(c.attrs(), c.shape(0));
  c.set_shape(0, y);
  c.set_shape(1, y);
}

// MaxPool

// The maximum of each window of one channel, and the offset of its first occurrence. NaN wins. A
// window that holds only padding gets the offset -1.
template <class T>
void find_maxima(const std::vector<WindowRun>& runs, int64_t step, const T* x, std::span<T> maxima,
                 Ints& offsets) {
  using Limits = std::numeric_limits<T>;
  std::ranges::fill(maxima, Limits::has_infinity ? -Limits::infinity() : Limits::lowest());
  std::ranges::fill(offsets, -1);
  for (const WindowRun& run : runs) {
    for (int64_t i = 0; i < run.count; ++i) {
      const int64_t from = run.input + i * step;
      const int64_t to = run.output + i;
      if (x[from] > maxima[to] || x[from] != x[from] || offsets[to] < 0) {
        maxima[to] = x[from];
        offsets[to] = from;
      }
    }
  }
}

int64_t column_major(int64_t row_major, const Ints& sizes) {
  int64_t offset = 0;
  for (auto size = sizes.rbegin(); size != sizes.rend(); ++size) {
    offset = offset * *size + row_major % *size;
    row_major /= *size;
  }
  return offset;
}

void max_pool_kernel(KernelContext& c) {
  const Tensor& x = c.input(0);
  const Window window = pool_window(c.attrs(), x.shape());
  const std::vector<WindowRun> runs = window_runs(window);
  const int64_t inputs = product(window.input);
  const int64_t outputs = product(window.output);
  const bool transposed = c.attrs()[attr::storage_order] != 0;
  int64_t* indices = c.output_count() > 1 ? c.output(1).data<int64_t>() : nullptr;

  parallel_for(x.dim(0) * x.dim(1), 4 * inputs, [&](int64_t begin, int64_t end) {
    Ints offsets(outputs);
    for (int64_t plane = begin; plane < end; ++plane) {
      dispatch_numeric(x.dtype(), [&]<class T>() {
        const std::span<T> maxima(c.output().data<T>() + plane * outputs, outputs);
        find_maxima(runs, window.strides.back(), x.data<T>() + plane * inputs, maxima, offsets);
      });
      if (!indices) continue;
      std::ranges::transform(offsets, indices + plane * outputs, [&](int64_t offset) {
        if (offset < 0) return offset;
        return plane * inputs + (transposed ? column_major(offset, window.input) : offset);
      });
    }
  });
}

void max_pool_gradient(Builder& b, GradContext& g) {
  g.set(0, b.op(op::MaxPoolGrad, {g.output_grad(), g.input(0)}, g.attrs()));
}

void max_pool_grad_shape(ShapeContext& c) {
  c.set_shape(0, c.shape(1));
  require_shape(c, 0, "dy", pooled_shape(c.attrs(), c.shape(1)));
}

// Zeros of the given shape, with values written or added at row-major offsets.
Value scatter_flat(Builder& b, const Dims& shape, const Value& offsets, const Value& values,
                   const std::string& reduction) {
  const Value flat =
      b.scatter_elements(filled(b, {product(shape)}, 0, values.dtype()), b.reshape(offsets, {-1}),
                         b.reshape(values, {-1}), {.reduction = reduction});
  return reshape_to(b, flat, shape);
}

Results decompose_max_pool_grad(Builder& b, const OpCall& c) {
  const Value x = c.input(1);
  Attributes row_major = c.attrs;
  row_major.set(attr::storage_order, 0);
  const Value offsets = b.op(op::MaxPool, {x}, row_major, {.outputs = 2})[1];
  const Value dy = b.where(b.less(offsets, 0), 0, widen(b, c.input(0)));
  return as_type(b, scatter_flat(b, x.shape(), offsets, dy, "add"), x.dtype());
}

// MaxUnpool

// The shape that the indices refer to, unless output_shape says otherwise.
Dims unpooled_shape(const Attributes& attrs, const Dims& x) {
  const Dims kernel = to_dims(attrs[attr::kernel_shape]);
  const SymbolicWindow window = transposed_window(attrs, x, image_shape(1, 1, kernel));
  return image_shape(x[0], x[1], window.input);
}

void max_unpool_shape(ShapeContext& c) {
  const Dims inferred = unpooled_shape(c.attrs(), c.shape(0));
  require_shape(c, 1, "indices", c.shape(0));
  require_shape(c, 2, "output_shape", {inferred.size()});
  c.set_shape(0, c.has_input(2) ? c.elements(2) : inferred);
}

Results decompose_max_unpool(Builder& b, const OpCall& c) {
  const Dims inferred = unpooled_shape(c.attrs, c.input(0).shape());
  const Value y = scatter_flat(b, inferred, c.input(1), c.input(0), "none");
  if (!c.input(2)) return y;
  const Value extra = as_type(b, c.input(2), DType::Int64) - inferred;
  return b.pad(y, b.concat({filled(b, {inferred.size()}, 0, DType::Int64), extra}, 0));
}

// AveragePool and LpPool

// The sum of each window, as a depthwise Conv with ones.
Value window_sums(Builder& b, const Value& x, const SymbolicWindow& window) {
  const Dim batch = x.dim(0);
  const Dim channels = x.dim(1);
  // A Conv's number of groups is fixed, so any other number of channels goes into the batch.
  const bool fixed = channels.is_constant() && channels.value() > 0;
  const int64_t groups = fixed ? channels.value() : 1;
  const Value planes = fixed ? x : reshape_to(b, x, image_shape(batch * channels, 1, window.input));
  const Value ones = filled(b, image_shape(groups, 1, window.kernel), 1, x.dtype());
  const auto [padded, attrs] = plain_conv(b, planes, window, groups);
  return reshape_to(b, b.op(op::Conv, {padded, ones}, attrs),
                    image_shape(batch, channels, window.output));
}

// How many cells of each window count: those of the input, and perhaps of the stated padding, but
// never those that ceil_mode adds.
Value window_counts(Builder& b, SymbolicWindow window, bool include_pads, DType dtype) {
  for (int axis = 0; include_pads && axis < window.rank(); ++axis) {
    window.input[axis] = window.pads_begin[axis] + window.input[axis] + window.pads_end[axis];
    window.pads_begin[axis] = 0;
    window.pads_end[axis] = 0;
  }
  return window_sums(b, filled(b, image_shape(1, 1, window.input), 1, dtype), window);
}

Results decompose_average_pool(Builder& b, const OpCall& c) {
  const Value x = widen(b, c.input(0));
  const SymbolicWindow window = pool_window(c.attrs, x.shape());
  const Value counts = window_counts(b, window, c.attrs[attr::count_include_pad], x.dtype());
  return as_type(b, window_sums(b, x, window) / b.max({counts, 1}), c.input(0).dtype());
}

Results decompose_lp_pool(Builder& b, const OpCall& c) {
  const int64_t p = c.attrs[attr::p];
  const Value powers = abs_power(b, widen(b, c.input(0)), p);
  const Value sums = window_sums(b, powers, pool_window(c.attrs, c.input(0).shape()));
  return as_type(b, root(b, sums, p), c.input(0).dtype());
}

// Global pools

void global_pool_shape(ShapeContext& c) {
  const Dims& x = c.shape(0);
  require(x.size() >= 3, "x needs a batch, channels and spatial axes, got shape {}", x);
  c.set_shape(0, image_shape(x[0], x[1], Dims(x.size() - 2, Dim(1))));
}

Ints spatial_axes(const OpCall& c) {
  return axes_between(2, c.input(0).rank());
}

Results decompose_global_max_pool(Builder& b, const OpCall& c) {
  return b.reduce_max(c.input(0), spatial_axes(c));
}

Results decompose_global_average_pool(Builder& b, const OpCall& c) {
  return b.reduce_mean(c.input(0), spatial_axes(c));
}

Results decompose_global_lp_pool(Builder& b, const OpCall& c) {
  const int64_t p = c.attrs[attr::p];
  const Value sums = b.reduce_sum(abs_power(b, widen(b, c.input(0)), p), spatial_axes(c));
  return as_type(b, root(b, sums, p), c.input(0).dtype());
}

}  // namespace

void register_pooling(OpRegistry& r) {
  r.define(op::MaxPool)
      .shape(pool_shape)
      .kernel(max_pool_kernel)
      .gradient(max_pool_gradient)
      .with(Trait::Widened);
  r.define(op::MaxPoolGrad).shape(max_pool_grad_shape).decompose(decompose_max_pool_grad);
  r.define(op::MaxUnpool).shape(max_unpool_shape).decompose(decompose_max_unpool);
  r.define(op::AveragePool).shape(pool_shape).decompose(decompose_average_pool);
  r.define(op::LpPool).shape(pool_shape).decompose(decompose_lp_pool);
  r.define(op::GlobalMaxPool).shape(global_pool_shape).decompose(decompose_global_max_pool);
  r.define(op::GlobalAveragePool).shape(global_pool_shape).decompose(decompose_global_average_pool);
  r.define(op::GlobalLpPool).shape(global_pool_shape).decompose(decompose_global_lp_pool);
}

}  // namespace plait
