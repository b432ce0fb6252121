// Gelu and Swish, found in their spelled-out forms. Products and polynomials are multiplied out
// before they are compared, so the order and grouping of their terms do not matter.
#include <cmath>
#include <numbers>

#include "patterns/groups.h"
#include "patterns/matching.h"

namespace plait {
namespace {

// How many nodes deep a product or a polynomial is followed.
constexpr int kMaxDepth = 7;

// The coefficients of 1, x, x^2 and x^3.
using Cubic = std::array<double, 4>;

std::optional<Cubic> multiply(const Cubic& p, const Cubic& q) {
  Cubic result{};
  for (size_t i = 0; i < p.size(); ++i) {
    for (size_t j = 0; j < q.size(); ++j) {
      if (p[i] == 0 || q[j] == 0) continue;
      if (i + j >= result.size()) return std::nullopt;
      result[i + j] += p[i] * q[j];
    }
  }
  return result;
}

std::optional<Cubic> as_cubic(const Value& value, const Value& x, int depth = 0) {
  if (value == x) return Cubic{0, 1};
  if (const auto number = number_beside(value, x)) return Cubic{*number};
  const auto node = producer(value);
  if (!node || depth == kMaxDepth) return std::nullopt;

  if (const auto scaling = as_scaling(*node)) {
    const auto p = as_cubic(scaling->value, x, depth + 1);
    return p ? multiply(*p, {scaling->number}) : std::nullopt;
  }
  if (const auto power = as_power(*node); power && power->value == x) {
    if (power->number == 2) return Cubic{0, 0, 1};
    if (power->number == 3) return Cubic{0, 0, 0, 1};
  }
  if (!is_any_of(*node, {op::Add, op::Mul})) return std::nullopt;
  auto p = as_cubic(node->input(0), x, depth + 1);
  const auto q = p ? as_cubic(node->input(1), x, depth + 1) : std::nullopt;
  if (!q) return std::nullopt;
  if (node->is(op::Mul)) return multiply(*p, *q);
  for (size_t i = 0; i < p->size(); ++i) (*p)[i] += (*q)[i];
  return p;
}

struct Product {
  double coefficient = 1;
  std::vector<Value> factors;
};

// Multiplies `product` by what the node computes. An operand that nothing else reads is taken
// apart in its turn; so an activation's argument, which is read twice, stays whole.
bool collect_factors(const Rewriter& b, const NodeRef& node, Product& product, int depth = 0) {
  std::vector<Value> operands;
  if (const auto scaling = as_scaling(node)) {
    product.coefficient *= scaling->number;
    operands = {scaling->value};
  } else if (node.is(op::Mul)) {
    operands = node.inputs();
  } else {
    return false;
  }
  for (const Value& operand : operands) {
    const auto inner = b.used_once(operand) && depth < kMaxDepth ? producer(operand) : std::nullopt;
    if (!inner || !collect_factors(b, *inner, product, depth + 1))
      product.factors.push_back(operand);
  }
  return true;
}

// Whether a constant is the exact one, but for having been rounded to the type a few times.
bool is_rounded(double constant, double exact, DType dtype) {
  double tolerance = 1e-6;
  if (dtype == DType::Float64) tolerance = 1e-14;
  if (dtype == DType::Float16) tolerance = 1e-3;
  if (dtype == DType::BFloat16) tolerance = 8e-3;
  return std::abs(constant - exact) <= tolerance * std::abs(exact);
}

bool equals_cubic(const Value& value, const Value& x, const Cubic& exact) {
  const auto p = as_cubic(value, x);
  if (!p) return false;
  for (size_t i = 0; i < exact.size(); ++i) {
    if (!is_rounded((*p)[i], exact[i], x.dtype())) return false;
  }
  return true;
}

// The mode of Gelu(x), if coefficient * gate is (1 + erf(x / sqrt 2)) / 2 or its approximation,
// (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))) / 2.
const char* gelu_mode(const Value& x, const Value& gate, double coefficient) {
  const auto sum = producer(gate);
  const auto shift = sum ? as_shift(*sum) : std::nullopt;
  if (!shift || shift->number * coefficient != 0.5) return nullptr;
  auto curve = producer(shift->value);
  if (const auto scaling = curve ? as_scaling(*curve) : std::nullopt) {
    coefficient *= scaling->number;
    curve = producer(scaling->value);
  }
  if (!curve || coefficient != 0.5) return nullptr;

  const double slope = std::sqrt(2 / std::numbers::pi);
  const Value argument = curve->input(0);
  if (curve->is(op::Erf) && equals_cubic(argument, x, {0, 1 / std::numbers::sqrt2})) return "none";
  if (curve->is(op::Tanh) && equals_cubic(argument, x, {0, slope, 0, 0.044715 * slope}))
    return "tanh";
  return nullptr;
}

Replacement recognize_gelu(Rewriter& b, const NodeRef& node) {
  Product product;
  if (!is_float(node.output().dtype()) || !collect_factors(b, node, product)) return std::nullopt;
  if (product.factors.size() != 2) return std::nullopt;
  for (const int i : {0, 1}) {
    const Value& x = product.factors[i];
    if (const char* mode = gelu_mode(x, product.factors[1 - i], product.coefficient)) {
      return b.gelu(x, {.approximate = mode});
    }
  }
  return std::nullopt;
}

// x * Sigmoid(alpha * x) -> Swish(x, alpha).
Replacement recognize_swish(Rewriter& b, const NodeRef& mul) {
  for (const auto& [x, gate] : both_orders(mul)) {
    const auto sigmoid = b.sole_producer(gate, op::Sigmoid);
    if (!sigmoid) continue;
    if (sigmoid->input(0) == x) return b.swish(x);
    const auto argument = producer(sigmoid->input(0));
    const auto scaling = argument ? as_scaling(*argument) : std::nullopt;
    if (scaling && scaling->value == x) return b.swish(x, {.alpha = scaling->number});
  }
  return std::nullopt;
}

}  // namespace

void add_activation_patterns(PatternSet& set) {
  set.push_back({"recognize-gelu", {op::Mul, op::Div, op::Scale}, recognize_gelu});
  set.push_back({"recognize-swish", {op::Mul}, recognize_swish});
}

}  // namespace plait
