// Ops that make a tensor from sizes and a few numbers.
#include <cmath>
#include <limits>

#include "ops/op_kit.h"
#include "ops/tensor/families.h"
#include "ops/tensor/graph_pieces.h"
#include "ops/tensor/indices.h"
#include "ops/tensor/strided_copy.h"

namespace plait {
namespace {

const Tensor& fill_value(const Attributes& attrs) {
  return attrs.has(attr::value) ? attrs[attr::value] : zero_of(DType::Float32);
}

void constant_of_shape_shape(ShapeContext& c) {
  const Tensor& value = fill_value(c.attrs());
  require(value.size() == 1, "value needs exactly one element, got {}", value);
  c.set_dtype(0, value.dtype());
  c.set_shape(0, size_list(c, 0, "shape"));
}

void constant_of_shape_kernel(KernelContext& c) {
  fill(c.output(), fill_value(c.attrs()));
}

Value zeros(Builder& b, const Operand& shape, DType dtype) {
  return b.constant_of_shape(shape, {.value = Tensor(dtype, {1})});
}

Results decompose_zeros_like(Builder& b, const OpCall& c) {
  return zeros(b, b.shape(c.input(0)), c.input(0).dtype());
}

Results decompose_init(Builder& b, const OpCall& c) {
  return zeros(b, c.attrs[attr::shape], c.attrs[attr::dtype]);
}

enum RangeInput { kStart, kLimit, kDelta };

int64_t float_range_length(const ShapeContext& c) {
  const double start = c.floats(kStart)[0];
  const double limit = c.floats(kLimit)[0];
  const double delta = c.floats(kDelta)[0];
  const double distance =
      c.dtype(kStart) == DType::Float64 ? limit - start : static_cast<float>(limit - start);
  const double length = std::ceil(distance / delta);
  require(delta != 0 && length < 0x1p62, "there is no end to the range from {} to {} by {}", start,
          limit, delta);
  return length > 0 ? static_cast<int64_t>(length) : 0;
}

Dim integer_range_length(const Dim& start, const Dim& limit, const Dim& delta) {
  if (!delta.is_constant()) return Dim::unknown();
  require(delta.value() != 0, "delta cannot be 0");
  const Dim& low = delta.value() > 0 ? start : limit;
  const Dim& high = delta.value() > 0 ? limit : start;
  const __int128 step = delta.value() > 0 ? delta.value() : -static_cast<__int128>(delta.value());
  if (!low.is_constant() || !high.is_constant()) {
    return ceil_div(max(high - low, 0), static_cast<int64_t>(step));
  }
  const __int128 length = (static_cast<__int128>(high.value()) - low.value() + step - 1) / step;
  require(length <= std::numeric_limits<int64_t>::max(), "the range from {} to {} is too long",
          start, limit);
  return length > 0 ? static_cast<int64_t>(length) : 0;
}

void range_shape(ShapeContext& c) {
  require_one_element(c, kStart, "start");
  require_one_element(c, kLimit, "limit");
  require_one_element(c, kDelta, "delta");
  c.set_shape(0, unknown_dims(1));
  if (is_float(c.dtype(kStart))) return c.set_shape(0, {float_range_length(c)});

  const Dim start = c.elements(kStart)[0];
  const Dim delta = c.elements(kDelta)[0];
  const Dim length = integer_range_length(start, c.elements(kLimit)[0], delta);
  c.set_shape(0, {length});
  if (start.is_constant() || !length.is_constant() || length.value() > kMaxTrackedElements) return;
  Dims& elements = c.output().elements.emplace();
  for (int64_t i = 0; i < length.value(); ++i) elements.push_back(start + delta * i);
}

void range_kernel(KernelContext& c) {
  dispatch_numeric(c.output().dtype(), [&]<class T>() {
    using Exact = std::conditional_t<std::is_floating_point_v<T>, double, T>;
    const Exact start = c.input(kStart).item<T>();
    const Exact delta = c.input(kDelta).item<T>();
    T* y = c.output().data<T>();
    const int64_t length = c.output().size();
    for (int64_t i = 0; i < length; ++i) y[i] = static_cast<T>(start + i * delta);
  });
}

// y[i] = start + i * delta.
void range_gradient(Builder& b, GradContext& g) {
  const Value dy = g.output_grad();
  if (g.wants(kStart)) g.set(kStart, reshape_like(b, b.reduce_sum(dy), g.input(kStart)));
  if (!g.wants(kDelta)) return;
  const Value steps = b.cast(indices_along(b, dy, 0), dy.dtype());
  g.set(kDelta, reshape_like(b, b.reduce_sum(b.mul(dy, steps)), g.input(kDelta)));
}

// For the matrices in the last two axes of x: each element's column less its row.
Value diagonal_numbers(Builder& b, const Value& x) {
  return b.sub(indices_along(b, x, -1), b.unsqueeze(indices_along(b, x, -2), {1}));
}

Results decompose_eye_like(Builder& b, const OpCall& c) {
  const Value x = c.input(0);
  require(!has_rank(x) || x.rank() == 2, "needs a matrix, got {}", x.type());
  const DType dtype = c.attrs.has(attr::dtype) ? c.attrs[attr::dtype] : x.dtype();
  return b.cast(b.equal(diagonal_numbers(b, x), c.attrs[attr::k]), dtype);
}

void trilu_shape(ShapeContext& c) {
  if (c.has_input(1)) require_one_element(c, 1, "k");
  require(c.rank(0) >= 2, "needs at least two axes, got shape {}", c.shape(0));
  same_shape(c);
}

Results decompose_trilu(Builder& b, const OpCall& c) {
  const Value x = c.input(0);
  const Value k =
      c.input(1) ? as_scalar(b, as_type(b, c.input(1), DType::Int64)) : scalar(b, 0, DType::Int64);
  const Value diagonals = diagonal_numbers(b, x);
  const Value keep =
      c.attrs[attr::upper] ? b.greater_or_equal(diagonals, k) : b.less_or_equal(diagonals, k);
  return b.where(keep, x, zero_of(x.dtype()));
}

Results decompose_one_hot(Builder& b, const OpCall& c) {
  const Value values = c.input(2);
  require(may_equal(product(values.shape()), 2), "values needs two elements, got shape {}",
          values.shape());
  const std::optional<double> known_depth = known_scalar(c.input(1));
  require(known_depth.value_or(0) >= 0, "depth cannot be negative, got {}",
          known_depth.value_or(0));

  const Value indices = as_type(b, c.input(0), DType::Int64);
  const Value depth = as_scalar(b, as_type(b, c.input(1), DType::Int64));
  const int axis = normalize_axis(c.attrs[attr::axis], indices.rank() + 1);
  Ints along_axis(indices.rank() + 1 - axis, 1);
  along_axis[0] = -1;
  const Value classes = b.reshape(b.range(0, depth, 1), along_axis);
  const Value chosen = b.where(b.less(indices, 0), b.add(indices, depth), indices);
  const Value off_and_on = b.reshape(values, {2});
  return b.where(b.equal(b.unsqueeze(chosen, {axis}), classes), b.gather(off_and_on, 1),
                 b.gather(off_and_on, 0));
}

}  // namespace

void register_creation_ops(OpRegistry& r) {
  r.define(op::ConstantOfShape)
      .shape(constant_of_shape_shape)
      .kernel(constant_of_shape_kernel)
      .no_gradient("its only input is a shape");
  r.define(op::ZerosLike)
      .shape(same_shape)
      .decompose(decompose_zeros_like)
      .gradient(zero_gradient)
      .shape_only(0);
  r.define(op::Init).decompose(decompose_init);
  r.define(op::Range)
      .shape(range_shape)
      .kernel(range_kernel)
      .gradient(range_gradient)
      .with(Trait::Widened);
  r.define(op::EyeLike).decompose(decompose_eye_like).gradient(zero_gradient).shape_only(0);
  r.define(op::Trilu).shape(trilu_shape).decompose(decompose_trilu);
  r.define(op::OneHot).decompose(decompose_one_hot);
}

}  // namespace plait
