// Ops that pass along one axis in order: ArgMax, ArgMin, CumSum and CumProd.
#include <functional>

#include "base/parallel.h"
#include "ops/math/families.h"

namespace plait {
namespace {

/// Calls visit(line, offset of its first element) for each line along the axis, in parallel.
void for_each_line(const AroundAxis& lines, Callback<int64_t, int64_t> visit) {
  parallel_for(lines.outer * lines.inner, lines.size, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line)
      visit(line, line / lines.inner * lines.size * lines.inner + line % lines.inner);
  });
}

void arg_shape(ShapeContext& c) {
  Dims shape = c.shape(0);
  const int axis = normalize_axis(c.attrs()[attr::axis], c.rank(0));
  shape[axis] = 1;
  if (!c.attrs()[attr::keepdims]) shape.erase(shape.begin() + axis);
  c.set_shape(0, std::move(shape));
}

// NaN beats every number, as in NumPy and PyTorch.
template <class Better>
void arg_kernel(KernelContext& c) {
  const Tensor& x = c.input(0);
  const AroundAxis lines(x.shape(), normalize_axis(c.attrs()[attr::axis], x.rank()));
  require(lines.size > 0, "the axis has no elements to choose from, in shape {}", x.shape());
  const bool backwards = c.attrs()[attr::select_last_index];
  int64_t* indices = c.output().data<int64_t>();
  dispatch_numeric(x.dtype(), [&]<class T>() {
    for_each_line(lines, [&](int64_t line, int64_t first) {
      const T* xs = x.data<T>() + first;
      int64_t chosen = backwards ? lines.size - 1 : 0;
      T best = xs[chosen * lines.inner];
      for (int64_t step = 1; step < lines.size && best == best; ++step) {
        const int64_t i = backwards ? lines.size - 1 - step : step;
        const T candidate = xs[i * lines.inner];
        if (Better()(candidate, best) || candidate != candidate) {
          best = candidate;
          chosen = i;
        }
      }
      indices[line] = chosen;
    });
  });
}

void cumulative_shape(ShapeContext& c) {
  same_shape(c);
  require_one_element(c, 1, "axis");
  if (c.knows_value(1)) normalize_axis(c.ints(1)[0], c.rank(0));
}

template <class Combine, int kStart>
void cumulative_kernel(KernelContext& c) {
  const Tensor& x = c.input(0);
  const AroundAxis lines(x.shape(), normalize_axis(c.ints(1)[0], x.rank()));
  const bool exclusive = c.attrs()[attr::exclusive];
  const bool reverse = c.attrs()[attr::reverse];
  const int64_t start = reverse ? (lines.size - 1) * lines.inner : 0;
  const int64_t step = reverse ? -lines.inner : lines.inner;
  dispatch_numeric(x.dtype(), [&]<class T>() {
    const T* xs = x.data<T>();
    T* ys = c.output().data<T>();
    for_each_line(lines, [&](int64_t, int64_t first) {
      std::conditional_t<std::is_floating_point_v<T>, double, T> total = kStart;
      for (int64_t i = 0, at = first + start; i < lines.size; ++i, at += step) {
        const auto before = total;
        total = Combine()(total, xs[at]);
        ys[at] = static_cast<T>(exclusive ? before : total);
      }
    });
  });
}

/// For each input element, the sum of `terms` over the outputs that it reaches.
Value sum_downstream(Builder& b, GradContext& g, const Value& terms) {
  return b.cumsum(terms, g.input(1),
                  {.exclusive = g.attrs()[attr::exclusive], .reverse = !g.attrs()[attr::reverse]});
}

void cumsum_gradient(Builder& b, GradContext& g) {
  g.set(0, sum_downstream(b, g, g.output_grad()));
}

// dy[j]/dx[i] = y[j] / x[i]. For a zero, the products are taken again with 1 in its place. That is
// needed for a line's first zero, and for its second in second derivatives; later ones get 0.
void cumprod_gradient(Builder& b, GradContext& g) {
  const Value x = g.input(0);
  const Value axis = g.input(1);
  const Value dy = g.output_grad();
  const Value is_zero = b.equal(x, 0);
  const Value zeros_so_far =
      b.cumsum(b.cast(is_zero, DType::Int64), axis, {.reverse = g.attrs()[attr::reverse]});
  Value dx = sum_downstream(b, g, dy * g.output()) / b.where(is_zero, 1, x);
  for (const int nth : {1, 2}) {
    const Value is_nth_zero = b.logical_and(is_zero, b.equal(zeros_so_far, nth));
    const Value without_it = b.op(op::CumProd, {b.where(is_nth_zero, 1, x), axis}, g.attrs());
    dx = b.where(is_nth_zero, sum_downstream(b, g, dy * without_it), dx);
  }
  g.set(0, dx);
}

}  // namespace

void register_scan_ops(OpRegistry& r) {
  r.define(op::ArgMax)
      .shape(arg_shape)
      .kernel(arg_kernel<std::greater<>>)
      .no_gradient(kResultIsNotFloat)
      .with(Trait::Widened);
  r.define(op::ArgMin)
      .shape(arg_shape)
      .kernel(arg_kernel<std::less<>>)
      .no_gradient(kResultIsNotFloat)
      .with(Trait::Widened);
  r.define(op::CumSum)
      .shape(cumulative_shape)
      .kernel(cumulative_kernel<std::plus<>, 0>)
      .gradient(cumsum_gradient)
      .with(Trait::Widened);
  r.define(op::CumProd)
      .shape(cumulative_shape)
      .kernel(cumulative_kernel<std::multiplies<>, 1>)
      .gradient(cumprod_gradient)
      .with(Trait::Widened);
}

}  // namespace plait
