#include "patterns/fusion/fused_ops.h"

#include <algorithm>

#include "ir/axes.h"
#include "ir/shape_context.h"
#include "patterns/matching.h"

namespace plait {

bool is_ranked_float(const Value& value) {
  return fact_of(value).is_tensor() && value.dtype() == DType::Float32 && value.type().shape;
}

bool all_ranked_floats(const NodeRef& node) {
  return std::ranges::all_of(node.inputs(),
                             [](const Value& input) { return !input || is_ranked_float(input); });
}

Dims shape_by_rule(std::string_view op, const Attributes& attrs,
                   const std::vector<std::optional<Fact>>& inputs) {
  std::vector<const Fact*> pointers;
  for (const std::optional<Fact>& input : inputs) pointers.push_back(input ? &*input : nullptr);
  Fact output = Type{DType::Float32};
  ShapeCall context(attrs, pointers, 0, {&output, 1});
  registry().get(op).shape_rule(context);
  if (!output.shape) throw NotYetKnown("the rank is known only at run time");
  return *std::move(output.shape);
}

Dims ordered(const Dims& shape, const Attributes& attrs, std::string_view order) {
  return attrs.has(order) ? permuted(shape, attrs.ints(order)) : shape;
}

std::optional<Value> absorb_transpose(const Value& value, Attributes& attrs, std::string_view order,
                                      int inner_axes) {
  const std::optional<NodeRef> transpose = producer(value, op::Transpose);
  if (!transpose) return std::nullopt;
  const int rank = value.rank();
  const Ints combined =
      permuted(permutation_of(*transpose), attrs.ints_or(order, first_axes(rank)));
  if (!std::count(combined.end() - inner_axes, combined.end(), rank - 1)) return std::nullopt;
  attrs.set(order, combined);
  return transpose->input(0);
}

}  // namespace plait
