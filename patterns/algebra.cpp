// Identities of arithmetic, logic and conversion. Only those that hold for every value of the
// element type: x * 0 is not 0 for NaN, and (a / 4) * 4 is not a for integers.
#include <cmath>

#include "patterns/groups.h"
#include "patterns/matching.h"

namespace plait {
namespace {

// A type's numbers, as far as is needed to tell whether another type holds them all.
struct NumberFormat {
  int digits;
  int exponent_bits;
  bool is_signed;
};

std::optional<NumberFormat> number_format(DType dtype) {
  const int bits = 8 * static_cast<int>(size_of(dtype));
  switch (dtype) {
    case DType::Bool:
      return NumberFormat{1, 0, false};
    case DType::UInt8:
    case DType::UInt16:
    case DType::UInt32:
    case DType::UInt64:
      return NumberFormat{bits, 0, false};
    case DType::Int8:
    case DType::Int16:
    case DType::Int32:
    case DType::Int64:
      return NumberFormat{bits - 1, 0, true};
    case DType::Float16:
      return NumberFormat{11, 5, true};
    case DType::BFloat16:
      return NumberFormat{8, 8, true};
    case DType::Float32:
      return NumberFormat{24, 8, true};
    case DType::Float64:
      return NumberFormat{53, 11, true};
    default:
      return std::nullopt;
  }
}

bool holds_every_value(DType wide, DType narrow) {
  const auto outer = number_format(wide);
  const auto inner = number_format(narrow);
  return outer && inner && outer->digits >= inner->digits &&
         outer->exponent_bits >= inner->exponent_bits && outer->is_signed >= inner->is_signed;
}

Replacement remove_cast(Rewriter&, const NodeRef& cast) {
  const Value x = cast.input(0);
  // Saturation turns this type's infinities into finite numbers.
  if (x.dtype() != cast.output().dtype() || x.dtype() == DType::Float8E5M2) return std::nullopt;
  return x;
}

// The second input only lends its type, and so need not be computed.
Replacement cast_like_to_cast(Rewriter& b, const NodeRef& node) {
  const DType to = node.output().dtype();
  if (to == DType::Undefined) return std::nullopt;
  return b.op(op::Cast, {node.input(0)}, Attributes(node.attrs()).set(attr::to, to));
}

// Cast(Cast(x, middle), to) -> Cast(x, to), if the first loses nothing.
Replacement merge_casts(Rewriter& b, const NodeRef& outer) {
  const auto inner = producer(outer.input(0), op::Cast);
  if (!inner) return std::nullopt;
  const DType from = inner->input(0).dtype();
  const DType middle = inner->output().dtype();
  const DType to = outer.output().dtype();
  if (!number_format(to) || !holds_every_value(middle, from)) return std::nullopt;
  // An integer that does not fit wraps, which a float need not do.
  const bool may_wrap = is_integer(to) && !holds_every_value(to, from);
  if (may_wrap && is_float(middle) != is_float(from)) return std::nullopt;
  return with_input(b, outer, 0, inner->input(0));
}

// Whether x op operand is x. For floats -0 + 0 is +0, so only -0 may be added and +0 subtracted.
bool is_neutral(const NodeRef& node, const Value& operand) {
  const auto number = uniform_value(operand);
  if (!number) return false;
  if (is_any_of(node, {op::Mul, op::Div, op::Pow, op::And})) return *number == 1;
  if (*number != 0) return false;
  return !is_float(operand.dtype()) || std::signbit(*number) == node.is(op::Add);
}

Replacement remove_neutral_operand(Rewriter&, const NodeRef& node) {
  for (const auto& [x, operand] : both_orders(node)) {
    if (is_neutral(node, operand) && x.shape() == node.output().shape()) return x;
    if (is_any_of(node, {op::Sub, op::Div, op::Pow})) break;
  }
  return std::nullopt;
}

Replacement remove_double_negation(Rewriter&, const NodeRef& outer) {
  const auto inner = producer(outer.input(0), outer.op_name());
  if (!inner) return std::nullopt;
  return inner->input(0);
}

Replacement select_known_side(Rewriter&, const NodeRef& where) {
  const auto condition = uniform_value(where.input(0));
  if (!condition) return std::nullopt;
  const Value chosen = where.input(*condition != 0 ? 1 : 2);
  if (chosen.shape() != where.output().shape()) return std::nullopt;
  return chosen;
}

// Where(Not(c), a, b) -> Where(c, b, a).
Replacement swap_negated_where(Rewriter& b, const NodeRef& where) {
  const auto negation = producer(where.input(0), op::Not);
  if (!negation) return std::nullopt;
  return b.where(negation->input(0), where.input(2), where.input(1));
}

// Squares and cubes by multiplication. A narrow float would round a cube twice.
Replacement multiply_out_power(Rewriter& b, const NodeRef& pow) {
  const Value x = pow.input(0);
  const auto exponent = number_beside(pow.input(1), x);
  if (!is_float(x.dtype())) return std::nullopt;
  if (exponent == 2) return b.mul(x, x);
  if (exponent == 3 && size_of(x.dtype()) >= 4) return b.mul(b.mul(x, x), x);
  return std::nullopt;
}

}  // namespace

void add_algebra_patterns(PatternSet& set) {
  set.push_back({"remove-no-ops", {op::Cast}, remove_cast});
  set.push_back({"merge-casts", {op::CastLike}, cast_like_to_cast});
  set.push_back({"merge-casts", {op::Cast}, merge_casts});
  set.push_back({"remove-neutral-operands",
                 {op::Add, op::Sub, op::Mul, op::Div, op::Pow, op::And, op::Or},
                 remove_neutral_operand});
  set.push_back({"remove-negations", {op::Neg, op::Not}, remove_double_negation});
  set.push_back({"remove-negations", {op::Where}, swap_negated_where});
  set.push_back({"select-known-side", {op::Where}, select_known_side});
  set.push_back({"multiply-out-powers", {op::Pow}, multiply_out_power});
}

}  // namespace plait
