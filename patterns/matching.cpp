#include "patterns/matching.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <set>

#include "builder/replay.h"
#include "builder/scope.h"
#include "ir/convert.h"

namespace plait {
namespace {

std::optional<double> uniform_element(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  const bool is_real = is_float(dtype) || is_integer(dtype) || dtype == DType::Bool;
  if (tensor.kind() != Kind::Tensor || !is_real || tensor.size() == 0) return std::nullopt;
  // All elements are equal if each is equal to the next.
  const auto* bytes = static_cast<const char*>(tensor.raw());
  const size_t step = size_of(dtype);
  if (std::memcmp(bytes, bytes + step, tensor.bytes() - step) != 0) return std::nullopt;
  return to_floats(Tensor::borrow(dtype, {}, bytes))[0];
}

std::optional<WithNumber> with_number(const Value& value, const Value& constant) {
  const auto number = number_beside(constant, value);
  if (!number) return std::nullopt;
  return WithNumber{value, *number};
}

std::optional<WithNumber> with_number_on_either_side(const NodeRef& node) {
  for (const auto& [value, constant] : both_orders(node)) {
    if (auto match = with_number(value, constant)) return match;
  }
  return std::nullopt;
}

void collect_symbols(const std::optional<Dims>& dims, std::set<std::string>& symbols) {
  if (!dims) return;
  for (const Dim& dim : *dims) {
    for (std::string& symbol : symbols_of(dim)) symbols.insert(std::move(symbol));
  }
}

}  // namespace

bool is_any_of(const NodeRef& node, std::initializer_list<std::string_view> op_names) {
  return std::ranges::any_of(op_names, [&](std::string_view name) { return node.is(name); });
}

std::array<std::pair<Value, Value>, 2> both_orders(const NodeRef& node) {
  return {{{node.input(0), node.input(1)}, {node.input(1), node.input(0)}}};
}

std::optional<double> uniform_value(const Value& value) {
  if (const Tensor* tensor = known_value(value)) return uniform_element(*tensor);
  if (const auto expand = producer(value, op::Expand)) {
    const Tensor* tensor = known_value(expand->input(0));
    return tensor ? uniform_element(*tensor) : std::nullopt;
  }
  if (const auto fill = producer(value, op::ConstantOfShape)) {
    return fill->attrs().has(attr::value) ? uniform_element(fill->attrs()[attr::value]) : 0.0;
  }
  return std::nullopt;
}

std::optional<double> number_beside(const Value& constant, const Value& partner) {
  const Tensor* tensor = known_value(constant);
  if (!tensor || tensor->size() != 1) return std::nullopt;
  if (tensor->rank() > 0 && tensor->rank() > partner.rank()) return std::nullopt;
  return uniform_element(*tensor);
}

std::optional<WithNumber> as_scaling(const NodeRef& node) {
  if (!is_float(node.output().dtype())) return std::nullopt;
  if (node.is(op::Scale)) return WithNumber{node.input(0), node.attrs()[attr::factor]};
  if (node.is(op::Mul)) return with_number_on_either_side(node);
  if (!node.is(op::Div)) return std::nullopt;
  auto match = with_number(node.input(0), node.input(1));
  if (match) match->number = 1 / match->number;
  return match;
}

std::optional<WithNumber> as_shift(const NodeRef& node) {
  if (node.is(op::Add)) return with_number_on_either_side(node);
  if (!node.is(op::Sub)) return std::nullopt;
  auto match = with_number(node.input(0), node.input(1));
  if (match) match->number = -match->number;
  return match;
}

std::optional<WithNumber> as_power(const NodeRef& node) {
  const Value x = node.input(0);
  if (node.is(op::Pow)) return with_number(x, node.input(1));
  if (node.is(op::Mul) && x == node.input(1)) return WithNumber{x, 2};
  if (node.is(op::Sqrt)) return WithNumber{x, 0.5};
  if (node.is(op::Reciprocal)) return WithNumber{x, -1};
  if (node.is(op::Div) && number_beside(x, node.input(1)) == 1)
    return WithNumber{node.input(1), -1};
  return std::nullopt;
}

bool output_shape_follows_from_inputs(const NodeRef& node) {
  const Dims shape = node.output().shape();
  if (std::ranges::any_of(shape, &Dim::is_unknown)) return false;
  std::set<std::string> needed;
  std::set<std::string> given;
  collect_symbols(shape, needed);
  for (const Value& input : node.inputs()) {
    if (!input) continue;
    collect_symbols(fact_of(input).shape, given);
    collect_symbols(fact_of(input).elements, given);
  }
  return std::ranges::includes(given, needed);
}

Ints permutation_of(const NodeRef& transpose) {
  const int rank = transpose.output().rank();
  Ints reversed(rank);
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  return normalize_axes(transpose.attrs().ints_or(attr::perm, reversed), rank);
}

Value transpose_matrices(Builder& b, const Value& x) {
  Ints perm(x.rank());
  std::iota(perm.begin(), perm.end(), 0);
  std::swap(perm.end()[-2], perm.end()[-1]);
  return b.transpose(x, perm);
}

Results with_input(Builder& b, const NodeRef& node, size_t position, const Value& value) {
  std::vector<Value> inputs = node.inputs();
  inputs.resize(std::max(inputs.size(), position + 1));
  inputs[position] = value;
  return copy_node(b, node_of(node), inputs);
}

}  // namespace plait
