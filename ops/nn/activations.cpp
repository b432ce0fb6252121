// Element-wise activations. At a kink, gradients take the side that PyTorch's do.
#include <cmath>
#include <numbers>

#include "base/parallel.h"
#include "ops/math/elementwise.h"
#include "ops/nn/families.h"
#include "ops/nn/formulas.h"

namespace plait {
namespace {

void relu_kernel(KernelContext& c) {
  dispatch_numeric(c.output().dtype(), [&]<class T>() {
    // NaN compares false, and so passes through.
    map_elements<T>(c.input(0), c.output(), [](T x) { return x <= 0 ? T(0) : x; });
  });
}

void relu_gradient(Builder& b, GradContext& g) {
  g.set(0, b.where(b.greater(g.output(), 0), g.output_grad(), 0));
}

void sigmoid_kernel(KernelContext& c) {
  dispatch_float(c.output().dtype(), [&]<class T>() {
    const auto sigmoid = [](T x) {
      const T small = std::exp(-std::abs(x));
      return (x < 0 ? small : T(1)) / (1 + small);
    };
    map_elements<T>(c.input(0), c.output(), sigmoid, 20);
  });
}

void sigmoid_gradient(Builder& b, GradContext& g) {
  const Value y = widen(b, g.output());
  set_narrowed(b, g, 0, widen(b, g.output_grad()) * (y * (1 - y)));
}

// An activation, or its derivative, as a function of a float32 or float64 x.
using Formula = Value (*)(Builder& b, const Value& x, const Attributes& attrs);

Value indicator(Builder& b, const Value& condition, double value, DType dtype) {
  return b.where(condition, scalar(b, value, dtype), 0);
}

Value leaky_relu(Builder& b, const Value& x, const Attributes& attrs) {
  return b.where(b.greater(x, 0), x, x * attrs[attr::alpha]);
}

Value leaky_relu_slope(Builder& b, const Value& x, const Attributes& attrs) {
  return b.where(b.greater(x, 0), scalar(b, 1, x.dtype()), attrs[attr::alpha]);
}

Value thresholded_relu(Builder& b, const Value& x, const Attributes& attrs) {
  return b.where(b.greater(x, attrs[attr::alpha]), x, 0);
}

Value elu(Builder& b, const Value& x, const Attributes& attrs) {
  return b.where(b.greater(x, 0), x, b.expm1(x) * attrs[attr::alpha]);
}

// Positive inputs are kept from exp, whose overflow would make the second derivative NaN.
Value elu_slope(Builder& b, const Value& x, const Attributes& attrs) {
  const Value positive = b.greater(x, 0);
  return b.where(positive, 1, b.exp(b.where(positive, 0, x)) * attrs[attr::alpha]);
}

Value selu(Builder& b, const Value& x, const Attributes& attrs) {
  return elu(b, x, attrs) * attrs[attr::gamma];
}

Value selu_slope(Builder& b, const Value& x, const Attributes& attrs) {
  return elu_slope(b, x, attrs) * attrs[attr::gamma];
}

void celu_shape(ShapeContext& c) {
  require(c.attrs()[attr::alpha] != 0, "alpha must not be 0");
  same_shape(c);
}

Value celu(Builder& b, const Value& x, const Attributes& attrs) {
  const double alpha = attrs[attr::alpha];
  return b.where(b.greater(x, 0), x, b.expm1(x / alpha) * alpha);
}

Value celu_slope(Builder& b, const Value& x, const Attributes& attrs) {
  return b.exp(b.where(b.greater(x, 0), 0, x / attrs[attr::alpha]));
}

void gelu_shape(ShapeContext& c) {
  choice(c.attrs(), attr::approximate, {"none", "tanh"});
  same_shape(c);
}

constexpr double kNormalPeak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
// The approximation is (1 + tanh(u)) / 2 = sigmoid(2u), with 2u = linear * x + cubic * x^3.
constexpr double kGeluLinear = 4 * kNormalPeak;
constexpr double kGeluCubic = 0.044715 * kGeluLinear;

Value normal_cdf(Builder& b, const Value& x, const Attributes& attrs) {
  if (attrs[attr::approximate] == "tanh") return b.sigmoid(x * (x * x * kGeluCubic + kGeluLinear));
  return b.erf(x * (1 / std::numbers::sqrt2)) * 0.5 + 0.5;
}

Value gelu(Builder& b, const Value& x, const Attributes& attrs) {
  return x * normal_cdf(b, x, attrs);
}

Value gelu_slope(Builder& b, const Value& x, const Attributes& attrs) {
  const Value cdf = normal_cdf(b, x, attrs);
  const Value density = attrs[attr::approximate] == "tanh"
                            ? cdf * (1 - cdf) * (x * x * (3 * kGeluCubic) + kGeluLinear)
                            : b.exp(x * x * -0.5) * kNormalPeak;
  return cdf + x * density;
}

// One node, so that a back end can give it a kernel.
Value gelu_slope_node(Builder& b, const Value& x, const Attributes& attrs) {
  return b.op(op::GeluSlope, {x}, attrs);
}

Value hard_sigmoid(Builder& b, const Value& x, const Attributes& attrs) {
  return b.clip(x * attrs[attr::alpha] + attrs[attr::beta], 0, 1);
}

Value hard_sigmoid_slope(Builder& b, const Value& x, const Attributes& attrs) {
  const Value line = x * attrs[attr::alpha] + attrs[attr::beta];
  const Value inside = b.logical_and(b.greater(line, 0), b.less(line, 1));
  return indicator(b, inside, attrs[attr::alpha], x.dtype());
}

Value hard_swish(Builder& b, const Value& x, const Attributes&) {
  return x * b.clip(x * (1.0 / 6) + 0.5, 0, 1);
}

Value hard_swish_slope(Builder& b, const Value& x, const Attributes&) {
  return b.where(b.less_or_equal(x, -3), 0, b.where(b.less(x, 3), x * (1.0 / 3) + 0.5, 1));
}

Value swish_gate(Builder& b, const Value& x, const Attributes& attrs) {
  const double alpha = attrs[attr::alpha];
  return b.sigmoid(alpha == 1 ? x : x * alpha);
}

Value swish(Builder& b, const Value& x, const Attributes& attrs) {
  return x * swish_gate(b, x, attrs);
}

Value swish_slope(Builder& b, const Value& x, const Attributes& attrs) {
  const Value gate = swish_gate(b, x, attrs);
  return gate * (1 + x * attrs[attr::alpha] * (1 - gate));
}

// log(1 + exp(x)) = max(x, 0) + log(1 + exp(-|x|)), which cannot overflow.
Value softplus(Builder& b, const Value& x, const Attributes&) {
  return b.relu(x) + b.log1p(b.exp(-b.abs(x)));
}

Value softplus_slope(Builder& b, const Value& x, const Attributes&) {
  return b.sigmoid(x);
}

Value mish(Builder& b, const Value& x, const Attributes&) {
  return x * b.tanh(b.softplus(x));
}

Value softsign(Builder& b, const Value& x, const Attributes&) {
  return x / (1 + b.abs(x));
}

Value softsign_slope(Builder& b, const Value& x, const Attributes&) {
  const Value denominator = 1 + b.abs(x);
  return b.reciprocal(denominator * denominator);
}

Value shrink(Builder& b, const Value& x, const Attributes& attrs) {
  const double bias = attrs[attr::bias];
  const double limit = attrs[attr::lambd];
  const Value real = is_float(x.dtype()) ? x : b.cast(x, DType::Float64);
  // A whole bias moves integers in their own type, which keeps 64-bit ones exact.
  const Value moved = bias == std::trunc(bias) ? x : real;
  const Value amount = scalar(b, bias, moved.dtype());
  return b.where(b.less(real, -limit), moved + amount,
                 b.where(b.greater(real, limit), moved - amount, 0));
}

void prelu_shape(ShapeContext& c) {
  c.set_shape(0, broadcast(c.shape(0), c.shape(1)));
}

Results decompose_prelu(Builder& b, const OpCall& c) {
  const Value x = c.input(0);
  return b.where(b.greater(x, 0), x, x * c.input(1));
}

// Without a slope, the gradient follows from the formula.
OpDef& define_activation(OpRegistry& r, OpHandle name, Formula formula, Formula slope = nullptr) {
  OpDef& op = r.define(name).shape(same_shape).with(Trait::Elementwise);
  op.decompose([formula](Builder& b, const OpCall& c) -> Results {
    return as_type(b, formula(b, widen(b, c.input(0)), c.attrs), c.input(0).dtype());
  });
  if (!slope) return op;
  return op.gradient([slope](Builder& b, GradContext& g) {
    set_narrowed(b, g, 0, widen(b, g.output_grad()) * slope(b, widen(b, g.input(0)), g.attrs()));
  });
}

OpDef& define_primitive(OpRegistry& r, OpHandle name) {
  return r.define(name).shape(same_shape).with(Trait::Elementwise).with(Trait::Widened);
}

}  // namespace

void register_activations(OpRegistry& r) {
  define_primitive(r, op::Relu).kernel(relu_kernel).gradient(relu_gradient);
  define_primitive(r, op::Sigmoid).kernel(sigmoid_kernel).gradient(sigmoid_gradient);
  define_activation(r, op::LeakyRelu, leaky_relu, leaky_relu_slope);
  define_activation(r, op::ThresholdedRelu, thresholded_relu);
  define_activation(r, op::Elu, elu, elu_slope);
  define_activation(r, op::Selu, selu, selu_slope);
  define_activation(r, op::Celu, celu, celu_slope).shape(celu_shape);
  define_activation(r, op::Gelu, gelu, gelu_slope_node).shape(gelu_shape);
  define_activation(r, op::GeluSlope, gelu_slope).shape(gelu_shape);
  define_activation(r, op::HardSigmoid, hard_sigmoid, hard_sigmoid_slope);
  define_activation(r, op::HardSwish, hard_swish, hard_swish_slope);
  define_activation(r, op::Swish, swish, swish_slope);
  define_activation(r, op::Softplus, softplus, softplus_slope);
  define_activation(r, op::Mish, mish);
  define_activation(r, op::Softsign, softsign, softsign_slope);
  define_activation(r, op::Shrink, shrink);
  r.define(op::PRelu).shape(prelu_shape).decompose(decompose_prelu).with(Trait::Elementwise);
}

}  // namespace plait
