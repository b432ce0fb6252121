// LayerNormalization and RMSNormalization, found in their spelled-out forms. The bare
// normalisation is found first, with a scale of ones; its scale and bias are then taken in.
#include <algorithm>
#include <cmath>

#include "patterns/groups.h"
#include "patterns/matching.h"

namespace plait {
namespace {

// The mean of x over the axes from `axis` on, which are kept.
struct Mean {
  Value x;
  int axis;
};

// sqrt(mean(x * x) + epsilon), or its inverse.
struct RootMeanSquare {
  Value x;
  int axis;
  double epsilon;
};

std::optional<Mean> match_mean(const Value& value) {
  if (const auto pool = producer(value, op::GlobalAveragePool)) return Mean{pool->input(0), 2};
  const auto mean = producer(value, op::ReduceMean);
  if (!mean || !mean->attrs()[attr::keepdims] || !mean->input(1)) return std::nullopt;
  const int rank = value.rank();
  const Ints axes = normalize_axes(known_ints(mean->input(1)), rank);
  const int first = rank - static_cast<int>(axes.size());
  if (axes.empty() || std::ranges::min(axes) != first) return std::nullopt;
  return Mean{mean->input(0), first};
}

std::optional<WithNumber> match_power(const Value& value) {
  const auto node = producer(value);
  return node ? as_power(*node) : std::nullopt;
}

// Matches (mean(x * x) + epsilon) ^ exponent, where the power may be taken in two steps.
std::optional<RootMeanSquare> match_root_mean_square(const Value& value, double exponent) {
  auto power = match_power(value);
  if (power && power->number == -1) {
    power = match_power(power->value);
    exponent = -exponent;
  }
  if (!power || power->number != exponent || !is_float(value.dtype())) return std::nullopt;

  const auto sum = producer(power->value);
  const auto shift = sum ? as_shift(*sum) : std::nullopt;
  const auto [mean_square, epsilon] = shift.value_or(WithNumber{power->value, 0});
  if (!std::isfinite(epsilon) || epsilon < 0) return std::nullopt;
  const auto mean = match_mean(mean_square);
  const auto square = mean ? match_power(mean->x) : std::nullopt;
  if (!square || square->number != 2) return std::nullopt;
  return RootMeanSquare{square->value, mean->axis, epsilon};
}

// The Sub node, if rms.x is x - mean(x) over the same axes, which makes rms a standard deviation.
std::optional<NodeRef> match_centering(const RootMeanSquare& rms) {
  auto sub = producer(rms.x, op::Sub);
  const auto mean = sub ? match_mean(sub->input(1)) : std::nullopt;
  if (!mean || mean->x != sub->input(0) || mean->axis != rms.axis) return std::nullopt;
  return sub;
}

Dims normalized_dims(const Value& x, int64_t axis) {
  return Dims(x.shape().begin() + normalize_axis(axis, x.rank()), x.shape().end());
}

Value normalize(Builder& b, OpHandle op, const Value& x, const RootMeanSquare& rms) {
  const Dims dims = normalized_dims(x, rms.axis);
  const Shape shape = is_static(dims) ? to_shape(dims) : Shape{1};
  const Tensor ones(shape, Floats(product(shape), 1.0));
  const DType stash_type = x.dtype() == DType::Float64 ? DType::Float64 : DType::Float32;
  return b.op(op, {x, ones.astype(x.dtype())},
              {{attr::axis, rms.axis - x.rank()},
               {attr::epsilon, rms.epsilon},
               {attr::stash_type, stash_type}});
}

// The other factor, if the value is a product of `factor` and one more.
Value cofactor(const Value& value, const Value& factor) {
  const auto mul = producer(value, op::Mul);
  if (!mul) return {};
  for (const auto& [first, second] : both_orders(*mul)) {
    if (first == factor) return second;
  }
  return {};
}

// x / rms(x), with an optional scale.
struct Quotient {
  RootMeanSquare rms;
  Value numerator;
  Value scale;
};

// numerator / rms, numerator * (1 / rms), or numerator * (scale * (1 / rms)).
std::vector<Quotient> match_quotients(const NodeRef& node) {
  std::vector<Quotient> found;
  if (node.is(op::Div)) {
    if (auto rms = match_root_mean_square(node.input(1), 0.5))
      found.push_back({*rms, node.input(0)});
    return found;
  }
  for (const auto& [numerator, factor] : both_orders(node)) {
    if (auto rms = match_root_mean_square(factor, -0.5)) found.push_back({*rms, numerator});
    const auto mul = producer(factor, op::Mul);
    if (!mul) continue;
    for (const auto& [inverse, scale] : both_orders(*mul)) {
      if (auto rms = match_root_mean_square(inverse, -0.5))
        found.push_back({*rms, numerator, scale});
    }
  }
  return found;
}

// The quotient whose numerator is the very value that the root mean square is taken of.
std::optional<Quotient> match_normalization(const NodeRef& node) {
  for (Quotient& quotient : match_quotients(node)) {
    if (quotient.numerator == quotient.rms.x) return quotient;
    if (quotient.scale) continue;
    quotient.scale = cofactor(quotient.numerator, quotient.rms.x);
    if (quotient.scale) return quotient;
  }
  return std::nullopt;
}

Value scaled(Builder& b, const Value& y, const Value& scale) {
  return scale ? b.mul(y, scale) : y;
}

Replacement recognize_layer_norm(Rewriter& b, const NodeRef& node) {
  const auto quotient = match_normalization(node);
  const auto centering = quotient ? match_centering(quotient->rms) : std::nullopt;
  if (!centering) return std::nullopt;
  const Value y = normalize(b, op::LayerNormalization, centering->input(0), quotient->rms);
  return scaled(b, y, quotient->scale);
}

Replacement recognize_rms_norm(Rewriter& b, const NodeRef& node) {
  const auto quotient = match_normalization(node);
  if (!quotient) return std::nullopt;
  const Value y = normalize(b, op::RMSNormalization, quotient->rms.x, quotient->rms);
  return scaled(b, y, quotient->scale);
}

// TensorFlow's form: x * f + (bias - mean * f), where f = scale / deviation.
Replacement recognize_distributed_layer_norm(Rewriter& b, const NodeRef& add) {
  for (const auto& [first, second] : both_orders(add)) {
    const auto mul = producer(first, op::Mul);
    const auto offset = producer(second, op::Sub);
    if (!mul || !offset) continue;
    for (const auto& [rms, x, scale] : match_quotients(*mul)) {
      const auto centering = match_centering(rms);
      if (!centering || centering->input(0) != x) continue;
      if (cofactor(offset->input(1), centering->input(1)) != cofactor(first, x)) continue;
      const Value y = normalize(b, op::LayerNormalization, x, rms);
      return b.add(scaled(b, y, scale), offset->input(0));
    }
  }
  return std::nullopt;
}

// norm(x, ones) * scale -> norm(x, scale), and norm(x, scale) + bias -> norm(x, scale, bias).
Replacement absorb_parameter(Rewriter& b, const NodeRef& node, OpHandle op) {
  for (const auto& [y, parameter] : both_orders(node)) {
    const auto norm = b.sole_producer(y, op);
    if (!norm || norm->outputs().size() > 1 || norm->input(2)) continue;
    if (node.is(op::Mul) && uniform_value(norm->input(1)) != 1) continue;
    const Dims dims = normalized_dims(y, norm->attrs()[attr::axis]);
    if (parameter.rank() > y.rank() || parameter.rank() < std::ssize(dims)) continue;
    Dims padded(parameter.rank() - dims.size(), 1);
    padded.insert(padded.end(), dims.begin(), dims.end());
    if (parameter.shape() != padded) continue;
    const Value fitted = padded == dims ? parameter : reshape_to(b, parameter, dims);
    return with_input(b, *norm, node.is(op::Mul) ? 1 : 2, fitted);
  }
  return std::nullopt;
}

Replacement absorb_into_layer_norm(Rewriter& b, const NodeRef& node) {
  return absorb_parameter(b, node, op::LayerNormalization);
}

Replacement absorb_into_rms_norm(Rewriter& b, const NodeRef& node) {
  return absorb_parameter(b, node, op::RMSNormalization);
}

}  // namespace

void add_normalization_patterns(PatternSet& set) {
  // First, since a layer norm is also the RMS norm of x - mean(x).
  set.push_back({"recognize-layer-norm", {op::Div, op::Mul}, recognize_layer_norm});
  set.push_back({"recognize-layer-norm", {op::Add}, recognize_distributed_layer_norm});
  set.push_back({"recognize-layer-norm", {op::Mul, op::Add}, absorb_into_layer_norm});
  set.push_back({"recognize-rms-norm", {op::Div, op::Mul}, recognize_rms_norm});
  set.push_back({"recognize-rms-norm", {op::Mul}, absorb_into_rms_norm});
}

}  // namespace plait
