// The reductions that are made of ReduceSum and ReduceMax.
#include "ops/math/reductions.h"

namespace plait {
namespace {

/// The type that a reduction computes in. Roots and logarithms of integers need floats.
enum class Working { Widened, Float };

using Formula = Value (*)(Builder& b, const OpCall& c, const Reduction& reduction, const Value& x);

OpDef& define_composite(OpRegistry& r, OpHandle name, Working working, Formula formula) {
  return r.define(name).shape(reduce_shape).decompose([=](Builder& b, const OpCall& c) -> Results {
    const DType dtype = c.input(0).dtype();
    const bool needs_double = working == Working::Float && !is_float(dtype);
    const Value x = as_type(b, c.input(0), needs_double ? DType::Float64 : widened(dtype));
    return as_type(b, formula(b, c, Reduction(b, c), x), dtype);
  });
}

/// How many elements of x went into each element of `sum`.
Value term_count(Builder& b, const OpCall& c, const Value& x, const Value& sum) {
  const Value axes = c.input(1);
  if (!x.type().shape || (axes && known_value(axes) == nullptr))
    return b.cast(b.size(x) / b.max({b.size(sum), 1}), x.dtype());
  Dim count = 1;
  for (int64_t axis : reduced_axes(c.attrs, axes ? known_ints(axes) : Ints(), x.rank()))
    count = count * x.dim(axis);
  if (count.is_constant()) return scalar(b, static_cast<double>(count.value()), x.dtype());
  return b.cast(count, x.dtype());
}

Value mean(Builder& b, const OpCall& c, const Reduction& reduction, const Value& x) {
  const Value sum = reduction.apply(op::ReduceSum, x);
  return b.div(sum, term_count(b, c, x, sum));
}

Value l1_norm(Builder& b, const OpCall&, const Reduction& reduction, const Value& x) {
  return reduction.apply(op::ReduceSum, b.abs(x));
}

Value sum_of_squares(Builder& b, const OpCall&, const Reduction& reduction, const Value& x) {
  return reduction.apply(op::ReduceSum, b.mul(x, x));
}

Value l2_norm(Builder& b, const OpCall& c, const Reduction& reduction, const Value& x) {
  return b.sqrt(sum_of_squares(b, c, reduction, x));
}

// The gradient of a zero vector's norm is 0, as in PyTorch. That of the square root would be NaN.
void l2_norm_gradient(Builder& b, GradContext& g) {
  const Reduction reduction(b, g.node().call());
  const Value norm = b.where(b.equal(g.output(), 0), 1, g.output());
  g.set(0, g.input(0) / reduction.restore_axes(norm) * reduction.restore_axes(g.output_grad()));
}

Value log_sum(Builder& b, const OpCall&, const Reduction& reduction, const Value& x) {
  return b.log(reduction.apply(op::ReduceSum, x));
}

// Shifting by the maximum stops exp overflowing. The shift cancels, so it needs no gradient; an
// infinite one would give NaN, and is not needed.
Value log_sum_exp(Builder& b, const OpCall&, const Reduction& reduction, const Value& x) {
  const Value largest = reduction.apply(op::ReduceMax, b.stop_gradient(x));
  const Value shift = b.where(b.is_inf(largest), 0, largest);
  return b.log(reduction.apply(op::ReduceSum, b.exp(x - reduction.restore_axes(shift)))) + shift;
}

}  // namespace

void register_composite_reduction_ops(OpRegistry& r) {
  define_composite(r, op::ReduceMean, Working::Widened, mean);
  define_composite(r, op::ReduceL1, Working::Widened, l1_norm);
  define_composite(r, op::ReduceSumSquare, Working::Widened, sum_of_squares);
  define_composite(r, op::ReduceL2, Working::Float, l2_norm).gradient(l2_norm_gradient);
  define_composite(r, op::ReduceLogSum, Working::Float, log_sum);
  define_composite(r, op::ReduceLogSumExp, Working::Float, log_sum_exp);
}

}  // namespace plait
