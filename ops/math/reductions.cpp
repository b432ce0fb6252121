// The primitive reductions.
#include "ops/math/reductions.h"

#include <algorithm>
#include <array>
#include <limits>

#include "ops/math/elementwise.h"

namespace plait {
namespace {

// Shapes

/// The shape when the axes are known only at run time.
void reduce_unknown_axes(ShapeContext& c) {
  Dims shape = c.shape(0);
  if (c.attrs()[attr::keepdims]) {
    for (Dim& size : shape) size = size == 1 ? size : Dim::unknown();
  } else {
    const int64_t count = product(to_shape(c.shape(1)));
    require(count <= c.rank(0), "cannot reduce {} axes of shape {}", count, shape);
    shape.assign(shape.size() - count, Dim::unknown());
  }
  c.set_shape(0, std::move(shape));
}

/// Also follows symbolic elements into a single result, as in ReduceProd(Shape(x)).
ShapeRule reduce_shape_with_elements(Dim (*combine)(const Dim&, const Dim&)) {
  return [combine](ShapeContext& c) {
    reduce_shape(c);
    const std::optional<Dims>& elements = c.input(0).elements;
    if (!elements || elements->empty() || c.dtype(0) != DType::Int64) return;
    if (!c.output().shape || product(*c.output().shape) != 1) return;
    Dim result = elements->front();
    for (size_t i = 1; i < elements->size(); ++i)
      result = combine(if_moderate(result), if_moderate((*elements)[i]));
    c.output().elements = Dims{result};
  };
}

void sum_to_shape_shape(ShapeContext& c) {
  const Dims& target = c.shape(1);
  c.set_shape(0, target);
  require(may_equal(broadcast(c.shape(0), target), c.shape(0)), "{} does not broadcast to {}",
          target, c.shape(0));
}

// Kernels. Floats are added and multiplied as doubles, so a long sum loses nothing.

template <class T>
using Precise = std::conditional_t<std::is_floating_point_v<T>, double, T>;

struct SumOf : std::plus<> {
  template <class T>
  static constexpr Precise<T> kStart = 0;
};
struct ProductOf : std::multiplies<> {
  template <class T>
  static constexpr Precise<T> kStart = 1;
};
struct MaxOf : Larger {
  template <class T, class Limits = std::numeric_limits<T>>
  static constexpr T kStart = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
};
struct MinOf : Smaller {
  template <class T, class Limits = std::numeric_limits<T>>
  static constexpr T kStart = Limits::has_infinity ? Limits::infinity() : Limits::max();
};

/// Folds in several independent lanes, which the compiler turns into vectors.
template <class Combine, class Total, class T>
Total fold(Total start, const T* xs, int64_t count) {
  constexpr int kLanes = 8;
  Total total = start;
  int64_t i = 0;
  if (count >= 2 * kLanes) {
    std::array<Total, kLanes> lanes;
    lanes.fill(start);
    for (; i + kLanes <= count; i += kLanes)
      for (int k = 0; k < kLanes; ++k) lanes[k] = Combine()(lanes[k], Total(xs[i + k]));
    for (const Total lane : lanes) total = Combine()(total, lane);
  }
  for (; i < count; ++i) total = Combine()(total, Total(xs[i]));
  return total;
}

/// Visits x, with `totals` as the one operand. Threads divide the first axes that are kept, so no
/// two touch the same total, and the order of the terms does not depend on their number.
void walk_reduction(const Tensor& x, const Tensor& totals, StridedWalk::Visitor visit) {
  if (x.size() == 0) return;
  int axis = 0;
  int64_t passes = 1;
  int64_t groups = 1;
  for (; axis < x.rank() && totals.dim(axis) == 1; ++axis) passes *= x.dim(axis);
  for (; axis < x.rank() && totals.dim(axis) == x.dim(axis); ++axis) groups *= x.dim(axis);
  const int64_t group_size = x.size() / passes / groups;

  const StridedWalk walk = StridedWalk::broadcasting(x.shape(), {&totals});
  constexpr int64_t kShortestSharedPass = 256;
  if (groups * group_size < kShortestSharedPass) return walk.in_order(visit);
  parallel_for(groups, passes * group_size, [&](int64_t begin, int64_t end) {
    for (int64_t first = 0; first < passes * groups; first += groups)
      walk.over((first + begin) * group_size, (first + end) * group_size, visit);
  });
}

/// Reduces x into y, where `kept` is the shape of y with 1 on the reduced axes.
template <class Combine, class T>
void reduce(const Tensor& x, const Shape& kept, Tensor& y) {
  constexpr auto kStart = Combine::template kStart<T>;
  using Total = std::remove_const_t<decltype(kStart)>;
  Tensor totals = Tensor::uninitialized(dtype_of<Total>(), kept);
  std::fill_n(totals.data<Total>(), totals.size(), kStart);

  const auto accumulate = [&](const StridedWalk::Run& run) {
    const T* xs = x.data<T>() + run.position;
    Total* into = totals.data<Total>() + run.offsets[0];
    const int64_t count = run.count;
    if (run.steps[0] == 0) {
      *into = Combine()(*into, fold<Combine>(kStart, xs, count));
    } else {
      for (int64_t i = 0; i < count; ++i) into[i] = Combine()(into[i], Total(xs[i]));
    }
  };
  walk_reduction(x, totals, accumulate);
  convert(totals, y);
}

Shape kept_shape(const KernelContext& c) {
  Shape kept = c.input(0).shape();
  const Ints given = c.has_input(1) ? c.ints(1) : Ints();
  for (int64_t axis : reduced_axes(c.attrs(), given, c.input(0).rank())) kept[axis] = 1;
  return kept;
}

template <class Combine>
void reduce_wide(const Tensor& x, const Shape& kept, Tensor& y) {
  const Tensor wide = x.astype(widened(x.dtype()));
  dispatch_numeric(wide.dtype(), [&]<class T>() { reduce<Combine, T>(wide, kept, y); });
}

template <class Combine>
void accumulation_kernel(KernelContext& c) {
  reduce_wide<Combine>(c.input(0), kept_shape(c), c.output());
}

// Integers keep their own type here, since the extremum of nothing is that type's limit.
template <class Combine>
void reduce_extremum_kernel(KernelContext& c) {
  const Tensor& x = c.input(0);
  if (x.dtype() == DType::Bool) return reduce<Combine, bool>(x, kept_shape(c), c.output());
  if (x.size() > 0 || is_float(x.dtype()))
    return reduce_wide<Combine>(x, kept_shape(c), c.output());
  dispatch<int8_t, uint8_t, int16_t, uint16_t, int32_t, uint32_t, int64_t, uint64_t>(
      x.dtype(), [&]<class T>() {
        std::fill_n(c.output().data<T>(), c.output().size(), Combine::template kStart<T>);
      });
}

void sum_to_shape_kernel(KernelContext& c) {
  const Tensor& x = c.input(0);
  if (x.size() == c.output().size()) return copy_elements(x, c.output());
  Shape kept = c.output().shape();
  kept.insert(kept.begin(), x.rank() - kept.size(), 1);
  reduce_wide<SumOf>(x, kept, c.output());
}

// Gradients

void reduce_sum_gradient(Builder& b, GradContext& g) {
  const Reduction reduction(b, g.node().call());
  g.set(0, broadcast_like(b, reduction.restore_axes(g.output_grad()), g.input(0)));
}

// Elements that tie share the gradient evenly, as in PyTorch's amax.
void reduce_extremum_gradient(Builder& b, GradContext& g) {
  const Reduction reduction(b, g.node().call());
  const Value x = g.input(0);
  const Value wins = b.equal(x, reduction.restore_axes(g.output()));
  const Value dy = widen(b, reduction.restore_axes(g.output_grad()));
  const Value winners = reduction.apply_keeping_axes(op::ReduceSum, b.cast(wins, dy.dtype()));
  g.set(0, b.where(wins, as_type(b, dy / winners, x.dtype()), 0));
}

// The slope is the product of the other elements. Zeros are set aside, to keep the division safe.
// A single other zero enters as itself and not as a constant, which the second derivative needs.
void reduce_prod_gradient(Builder& b, GradContext& g) {
  const Reduction reduction(b, g.node().call());
  const auto sum_of_others = [&](const Value& v) {
    return reduction.apply_keeping_axes(op::ReduceSum, v) - v;
  };
  const Value x = widen(b, g.input(0));
  const Value is_zero = b.equal(x, 0);
  const Value nonzero = b.where(is_zero, 1, x);
  const Value other_nonzeros = reduction.apply_keeping_axes(op::ReduceProd, nonzero) / nonzero;
  const Value other_zero_count = sum_of_others(b.cast(is_zero, x.dtype()));
  const Value other_zeros =
      b.where(b.equal(other_zero_count, 1), sum_of_others(b.where(is_zero, x, 0)),
              b.cast(b.equal(other_zero_count, 0), x.dtype()));
  const Value slope = as_type(b, other_nonzeros * other_zeros, g.input(0).dtype());
  g.set(0, reduction.restore_axes(g.output_grad()) * slope);
}

void sum_to_shape_gradient(Builder& b, GradContext& g) {
  if (g.wants(0)) g.set(0, broadcast_like(b, g.output_grad(), g.input(0)));
}

// Sums over each axis on which `like`, padded to the rank of x, has size 1. An extra first axis
// keeps that list from being empty, which ONNX Runtime misreads for an empty x.
Results decompose_sum_to_shape(Builder& b, const OpCall& c) {
  const Value x = b.unsqueeze(c.input(0), {0});
  const Value target = b.shape(c.input(1));
  const Value added = b.shape(b.shape(x)) - b.shape(target);
  const Value padded = b.concat({b.expand(Tensor::scalar(int64_t{1}), added), target}, 0);
  const Value axes = b.squeeze(b.non_zero(b.equal(padded, 1)), {0});
  return b.reshape(b.reduce_sum(x, axes), target, {.allowzero = true});
}

}  // namespace

Ints reduced_axes(const Attributes& attrs, const Ints& given, int rank) {
  if (!given.empty() || attrs[attr::noop_with_empty_axes]) return normalize_axes(given, rank);
  return first_axes(rank);
}

void reduce_shape(ShapeContext& c) {
  const bool has_axes = c.has_input(1) && !(c.input(1).shape && product(c.shape(1)) == 0);
  if (has_axes && !c.knows_value(1)) return reduce_unknown_axes(c);
  const bool keepdims = c.attrs()[attr::keepdims];
  if (!has_axes && !keepdims && !c.attrs()[attr::noop_with_empty_axes]) return c.set_shape(0, {});

  const Ints axes = reduced_axes(c.attrs(), has_axes ? c.ints(1) : Ints(), c.rank(0));
  Dims shape;
  for (int axis = 0; axis < c.rank(0); ++axis) {
    const bool is_reduced = std::ranges::count(axes, axis) > 0;
    if (!is_reduced || keepdims) shape.push_back(is_reduced ? Dim(1) : c.shape(0)[axis]);
  }
  c.set_shape(0, std::move(shape));
}

Value Reduction::apply(OpHandle op, const Value& x) const {
  return b_.op(op, {x, axes_}, attrs_);
}

Value Reduction::apply_keeping_axes(OpHandle op, const Value& x) const {
  return b_.op(op, {x, axes_}, Attributes(attrs_).set(attr::keepdims, true));
}

Value Reduction::restore_axes(const Value& y) const {
  const bool is_scalar = y.type().shape && y.rank() == 0;
  const bool no_axes = !axes_ || (axes_.type().shape && product(axes_.shape()) == 0);
  return attrs_[attr::keepdims] || is_scalar || no_axes ? y : b_.unsqueeze(y, axes_);
}

void register_reduction_ops(OpRegistry& r) {
  r.define(op::ReduceSum)
      .shape(reduce_shape_with_elements([](const Dim& a, const Dim& b) { return a + b; }))
      .kernel(accumulation_kernel<SumOf>)
      .gradient(reduce_sum_gradient);
  r.define(op::ReduceProd)
      .shape(reduce_shape_with_elements([](const Dim& a, const Dim& b) { return a * b; }))
      .kernel(accumulation_kernel<ProductOf>)
      .gradient(reduce_prod_gradient);
  r.define(op::ReduceMax)
      .shape(reduce_shape_with_elements(max))
      .kernel(reduce_extremum_kernel<MaxOf>)
      .gradient(reduce_extremum_gradient);
  r.define(op::ReduceMin)
      .shape(reduce_shape_with_elements(min))
      .kernel(reduce_extremum_kernel<MinOf>)
      .gradient(reduce_extremum_gradient);
  r.define(op::SumToShape)
      .shape(sum_to_shape_shape)
      .kernel(sum_to_shape_kernel)
      .decompose(decompose_sum_to_shape)
      .gradient(sum_to_shape_gradient)
      .shape_only(1);
}

}  // namespace plait
