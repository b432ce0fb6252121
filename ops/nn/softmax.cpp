// Softmax, LogSoftmax and Hardmax, and the backward ops of the first two.
#include "ops/nn/families.h"
#include "ops/nn/formulas.h"

namespace plait {
namespace {

Ints axis_of(const Attributes& attrs) {
  return {attrs[attr::axis]};
}

void softmax_shape(ShapeContext& c) {
  normalize_axis(c.attrs()[attr::axis], c.rank(0));
  same_shape(c);
}

// x less its maximum: the shift cancels, and stops exp from overflowing.
Value shifted(Builder& b, const OpCall& c) {
  const Value x = widen(b, c.input(0));
  return x - b.reduce_max(x, axis_of(c.attrs));
}

Results decompose_softmax(Builder& b, const OpCall& c) {
  const Value weights = b.exp(shifted(b, c));
  return as_type(b, weights / b.reduce_sum(weights, axis_of(c.attrs)), c.input(0).dtype());
}

Results decompose_log_softmax(Builder& b, const OpCall& c) {
  const Value z = shifted(b, c);
  return as_type(b, z - b.log(b.reduce_sum(b.exp(z), axis_of(c.attrs))), c.input(0).dtype());
}

GradientRule gradient_through(OpHandle backward_op) {
  return [backward_op](Builder& b, GradContext& g) {
    g.set(0, b.op(backward_op, {g.output_grad(), g.output()}, g.attrs()));
  };
}

void softmax_grad_shape(ShapeContext& c) {
  require_shape(c, 1, "y", c.shape(0));
  softmax_shape(c);
}

// dx = y * (dy - sum(dy * y)).
Results decompose_softmax_grad(Builder& b, const OpCall& c) {
  const Value dy = widen(b, c.input(0));
  const Value y = widen(b, c.input(1));
  return as_type(b, y * (dy - b.reduce_sum(dy * y, axis_of(c.attrs))), c.input(0).dtype());
}

// dx = dy - exp(y) * sum(dy).
Results decompose_log_softmax_grad(Builder& b, const OpCall& c) {
  const Value dy = widen(b, c.input(0));
  const Value y = widen(b, c.input(1));
  return as_type(b, dy - b.exp(y) * b.reduce_sum(dy, axis_of(c.attrs)), c.input(0).dtype());
}

// The first maximum is the one at which the running count of maxima is 1. NaN counts as one.
Results decompose_hardmax(Builder& b, const OpCall& c) {
  const Value x = widen(b, c.input(0));
  const Value is_top = b.logical_or(b.equal(x, b.reduce_max(x, axis_of(c.attrs))), b.is_nan(x));
  const Value count = b.cumsum(b.cast(is_top, DType::Int64), c.attrs[attr::axis]);
  return b.cast(b.logical_and(is_top, b.equal(count, 1)), c.input(0).dtype());
}

}  // namespace

void register_softmax(OpRegistry& r) {
  r.define(op::Softmax)
      .shape(softmax_shape)
      .decompose(decompose_softmax)
      .gradient(gradient_through(op::SoftmaxGrad));
  r.define(op::LogSoftmax)
      .shape(softmax_shape)
      .decompose(decompose_log_softmax)
      .gradient(gradient_through(op::LogSoftmaxGrad));
  r.define(op::SoftmaxGrad).shape(softmax_grad_shape).decompose(decompose_softmax_grad);
  r.define(op::LogSoftmaxGrad).shape(softmax_grad_shape).decompose(decompose_log_softmax_grad);
  r.define(op::Hardmax).shape(softmax_shape).decompose(decompose_hardmax);
}

}  // namespace plait
