#include "runtime/cpu/rules.h"

#include <algorithm>

#include "ir/shape_context.h"

namespace plait::cpu {

bool is_ranked_float(const Value& value) {
  return fact_of(value).is_tensor() && value.dtype() == DType::Float32 && value.type().shape;
}

bool all_ranked_floats(const NodeRef& node) {
  return std::ranges::all_of(node.inputs(),
                             [](const Value& input) { return !input || is_ranked_float(input); });
}

Op with_attributes_of(std::string_view registered, Op op) {
  for (const AttributeSpec& spec : registry().get(registered).signature.attributes)
    op.signature.attributes.push_back(spec);
  return op;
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

}  // namespace plait::cpu
