#include "ir/dims.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "ir/dim_algebra.h"
#include "plait/op/check.h"

namespace plait {
namespace {

// No tensor has a longer axis. So x[:INT64_MAX] is seen to be all of x.
constexpr long double kLargestSize = 0x1p48L;

struct Interval {
  long double low, high;
};

Interval bounds(const Dim& dim);

Interval bounds(const Atom& atom) {
  if (atom.kind == DimOperation::Symbol) return {0, kLargestSize};
  Interval result = bounds(atom.operands[0]);
  for (size_t i = 1; i < atom.operands.size(); ++i) {
    const Interval next = bounds(atom.operands[i]);
    if (atom.kind == DimOperation::Min) {
      result = {std::min(result.low, next.low), std::min(result.high, next.high)};
    } else if (atom.kind == DimOperation::Max) {
      result = {std::max(result.low, next.low), std::max(result.high, next.high)};
    } else if (atom.kind == DimOperation::Broadcast) {
      result = {0, std::max(result.high, next.high)};
    } else if (next.low == next.high) {
      result = {std::floor(result.low / next.low), std::floor(result.high / next.low)};
    } else {
      const long double extent = std::max(std::abs(result.low), std::abs(result.high));
      result = {result.low >= 0 && next.low >= 0 ? 0 : -extent, extent};
    }
  }
  return result;
}

Interval bounds(const Dim& dim) {
  const auto constant = static_cast<long double>(DimAlgebra::constant(dim));
  Interval total{constant, constant};
  for (const Term& term : DimAlgebra::terms(dim)) {
    const auto coefficient = static_cast<long double>(term.coefficient);
    Interval range{coefficient, coefficient};
    for (const AtomPtr& factor : term.factors) {
      const auto [low, high] = bounds(*factor);
      const auto corners = {range.low * low, range.low * high, range.high * low, range.high * high};
      range = {std::min(corners), std::max(corners)};
    }
    total = {total.low + range.low, total.high + range.high};
  }
  return total;
}

// Intervals alone do not show that n - min(n, 5) >= 0. But a min or max is one of its operands, so
// it is enough that the claim holds for each of them; or for any, if the atom is on its good side.
bool provably_nonnegative(const Dim& dim, int cases_left) {
  if (dim.is_unknown()) return false;
  if (bounds(dim).low >= 0) return true;
  if (cases_left == 0) return false;
  for (const Term& term : DimAlgebra::terms(dim)) {
    const Atom& atom = *term.factors[0];
    const bool is_extreme = atom.kind == DimOperation::Min || atom.kind == DimOperation::Max;
    if (term.factors.size() != 1 || !is_extreme) continue;
    const Dim rest = dim - DimAlgebra::sum({term});
    const auto holds = [&](const Dim& operand) {
      return provably_nonnegative(rest + operand * term.coefficient, cases_left - 1);
    };
    const bool any_suffices = (atom.kind == DimOperation::Max) == (term.coefficient > 0);
    return any_suffices ? std::ranges::any_of(atom.operands, holds)
                        : std::ranges::all_of(atom.operands, holds);
  }
  return false;
}

// Whether `part` is min(whole, n) for a positive number n. The two then broadcast to `whole` if
// they do at all, as a text does with the slice of a table of positions.
bool is_capped_form(const Dim& part, const Dim& whole) {
  const Atom* atom = DimAlgebra::lone_atom(part);
  const auto is_cap = [](const Dim& dim) { return dim.is_constant() && dim.value() > 0; };
  return atom && atom->kind == DimOperation::Min && atom->operands.size() == 2 &&
         std::ranges::any_of(atom->operands, is_cap) && std::ranges::count(atom->operands, whole);
}

// An operation that is associative, commutative and idempotent, as one sorted set of operands.
Dim gathered(DimOperation::Kind kind, const Dim& a, const Dim& b) {
  if (a.is_unknown() || b.is_unknown()) return Dim::unknown();
  Dims operands;
  for (const Dim& side : {a, b}) {
    const Atom* atom = DimAlgebra::lone_atom(side);
    const Dims parts = atom && atom->kind == kind ? atom->operands : Dims{side};
    operands.insert(operands.end(), parts.begin(), parts.end());
  }
  std::ranges::sort(operands,
                    [](const Dim& x, const Dim& y) { return DimAlgebra::compare(x, y) < 0; });
  operands.erase(std::unique(operands.begin(), operands.end()), operands.end());
  if (kind == DimOperation::Broadcast) {
    std::erase_if(operands, [all = operands](const Dim& part) {
      return std::ranges::any_of(all,
                                 [&](const Dim& whole) { return is_capped_form(part, whole); });
    });
  }
  return operands.size() == 1 ? operands[0] : DimAlgebra::atom({kind, {}, std::move(operands)});
}

void collect_symbols(const Dim& dim, Strings& names) {
  for (const Term& term : DimAlgebra::terms(dim)) {
    for (const AtomPtr& factor : term.factors) {
      for (const Dim& operand : factor->operands) collect_symbols(operand, names);
      if (factor->kind == DimOperation::Symbol && !std::ranges::count(names, factor->symbol)) {
        names.push_back(factor->symbol);
      }
    }
  }
}

const char* separator_of(DimOperation::Kind kind) {
  if (kind == DimOperation::Product) return "*";
  return kind == DimOperation::FloorDiv ? "//" : ", ";
}

Dim apply(DimOperation::Kind kind, const Dim& a, const Dim& b) {
  if (kind == DimOperation::Min) return min(a, b);
  if (kind == DimOperation::Max) return max(a, b);
  if (kind == DimOperation::FloorDiv)
    return b == 0 ? Dim(0) : a / b;  // the size of an empty tensor
  const std::optional<Dim> size = broadcast(a, b);
  require(size.has_value(), "the sizes {} and {} cannot be broadcast", a, b);
  return *size;
}

}  // namespace

Dim min(const Dim& a, const Dim& b) {
  if (provably_le(a, b)) return a;
  return provably_le(b, a) ? b : gathered(DimOperation::Min, a, b);
}

Dim max(const Dim& a, const Dim& b) {
  if (provably_le(b, a)) return a;
  return provably_le(a, b) ? b : gathered(DimOperation::Max, a, b);
}

Dim ceil_div(const Dim& a, const Dim& b) {
  return provably_le(0, b) ? (a - 1) / b + 1 : 0 - (0 - a) / b;
}

bool provably_le(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return a.value() <= b.value();
  if (a.is_unknown() || b.is_unknown()) return false;
  return bounds(a).high <= bounds(b).low || provably_nonnegative(b - a, 4);
}

bool may_equal(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return a == b;
  const Dim difference = a - b;
  return !difference.is_constant() || difference == 0;
}

bool may_equal(const Dims& a, const Dims& b) {
  return std::ranges::equal(a, b, [](const Dim& x, const Dim& y) { return may_equal(x, y); });
}

Dim unify(const Dim& a, const Dim& b) {
  return a.is_unknown() || (b.is_constant() && !a.is_constant()) ? b : a;
}

std::optional<Dim> broadcast(const Dim& a, const Dim& b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  if (a.is_constant() && b.is_constant()) return std::nullopt;
  // A number other than 1 decides: the other size is 1, or equal, or the run fails.
  if (a.is_constant()) return a;
  if (b.is_constant()) return b;
  return gathered(DimOperation::Broadcast, a, b);
}

Dims broadcast(const Dims& a, const Dims& b) {
  Dims result = a.size() >= b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const std::optional<Dim> size = broadcast(a[a.size() - back], b[b.size() - back]);
    require(size.has_value(), "the shapes {} and {} cannot be broadcast", a, b);
    result[result.size() - back] = *size;
  }
  return result;
}

Dim product(std::span<const Dim> dims) {
  Dim result = 1;
  for (const Dim& dim : dims) {
    if (dim == 0) return 0;
    result = result * dim;
  }
  return result;
}

int64_t product(std::span<const int64_t> sizes) {
  int64_t result = 1;
  bool overflow = false, empty = false;
  for (const int64_t size : sizes) {
    require(size >= 0, "the shape {} has a negative size", sizes);
    empty |= size == 0;
    overflow |= __builtin_mul_overflow(result, std::max<int64_t>(size, 1), &result);
  }
  require(!overflow, "the shape {} is too large", sizes);
  return empty ? 0 : result;
}

bool is_static(const Dims& dims) {
  return std::ranges::all_of(dims, &Dim::is_constant);
}

Shape to_shape(const Dims& dims) {
  Shape shape(dims.size());
  std::ranges::transform(dims, shape.begin(), &Dim::value);
  return shape;
}

Dims to_dims(std::span<const int64_t> shape) {
  return Dims(shape.begin(), shape.end());
}

Ints strides_of(std::span<const int64_t> shape) {
  Ints strides(shape.size(), 1);
  for (size_t i = shape.size(); i > 1; --i) strides[i - 2] = strides[i - 1] * shape[i - 1];
  return strides;
}

int normalize_axis(int64_t axis, int64_t rank) {
  require(-rank <= axis && axis < rank, "axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Ints normalize_axes(const Ints& axes, int64_t rank) {
  Ints result;
  for (const int64_t axis : axes) {
    const int normalized = normalize_axis(axis, rank);
    require(!std::ranges::count(result, normalized), "axis {} appears twice in {}", normalized,
            axes);
    result.push_back(normalized);
  }
  return result;
}

Dim fresh_symbol() {
  static std::atomic<uint64_t> count = 0;
  return Dim(message("?{}", ++count));
}

const std::string* symbol_name(const Dim& dim) {
  const Atom* atom = DimAlgebra::lone_atom(dim);
  return atom && atom->kind == DimOperation::Symbol ? &atom->symbol : nullptr;
}

Strings symbols_of(const Dim& dim) {
  Strings names;
  collect_symbols(dim, names);
  return names;
}

Dim substitute(const Dim& dim, const std::function<Dim(const std::string&)>& replacement) {
  if (dim.is_constant() || dim.is_unknown()) return dim;
  Dim total = DimAlgebra::constant(dim);
  for (const Term& term : DimAlgebra::terms(dim)) {
    Dim part = term.coefficient;
    for (const AtomPtr& factor : term.factors) {
      const Dims& operands = factor->operands;
      Dim value =
          operands.empty() ? replacement(factor->symbol) : substitute(operands[0], replacement);
      for (size_t i = 1; i < operands.size(); ++i) {
        value = apply(factor->kind, value, substitute(operands[i], replacement));
      }
      part = part * value;
    }
    total = total + part;
  }
  return total;
}

DimOperation outermost_operation(const Dim& dim) {
  require(!dim.is_unknown(), "an unknown size cannot be computed");
  if (dim.is_constant()) return {DimOperation::Constant, {}};
  if (const Atom* atom = DimAlgebra::lone_atom(dim)) return {atom->kind, atom->operands};
  const std::vector<Term>& terms = DimAlgebra::terms(dim);
  const int64_t constant = DimAlgebra::constant(dim);
  Dims operands;
  if (terms.size() > 1 || constant != 0) {
    for (const Term& term : terms) operands.push_back(DimAlgebra::sum({term}));
    if (constant != 0) operands.emplace_back(constant);
    return {DimOperation::Sum, operands};
  }
  if (terms[0].coefficient != 1) operands.emplace_back(terms[0].coefficient);
  for (const AtomPtr& factor : terms[0].factors) operands.push_back(DimAlgebra::atom(factor));
  return {DimOperation::Product, operands};
}

std::string to_string(const Dim& dim) {
  if (dim.is_unknown()) return "?";
  if (dim.is_constant()) return std::to_string(dim.value());
  if (const std::string* name = symbol_name(dim)) return *name;
  const auto [kind, operands] = outermost_operation(dim);
  const bool binds_tightly = kind == DimOperation::Product || kind == DimOperation::FloorDiv;
  std::string text;
  for (const Dim& operand : operands) {
    std::string part = to_string(operand);
    const DimOperation::Kind inner = outermost_operation(operand).kind;
    const bool compound = inner == DimOperation::Sum || inner == DimOperation::Product ||
                          inner == DimOperation::FloorDiv;
    if (binds_tightly && compound) part = message("({})", part);
    if (text.empty()) {
      text = part;
    } else if (kind == DimOperation::Sum) {
      text += part.starts_with('-') ? " - " + part.substr(1) : " + " + part;
    } else {
      text += separator_of(kind) + part;
    }
  }
  if (kind == DimOperation::Min) return message("min({})", text);
  if (kind == DimOperation::Max) return message("max({})", text);
  if (kind == DimOperation::Broadcast) return message("broadcast({})", text);
  return text.starts_with("-1*") ? text.erase(1, 2) : text;
}

template std::string to_text(const Ints&);
template std::string to_text(const Dims&);

}  // namespace plait
