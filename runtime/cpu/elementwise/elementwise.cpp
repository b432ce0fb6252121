// Element-wise ops on float32 and bool run as tile programs, alone or in chains.
#include "patterns/fusion/elementwise.h"

#include <algorithm>

#include "builder/scope.h"
#include "patterns/fusion/translation.h"
#include "patterns/op_handles.h"
#include "runtime/cpu/elementwise/tile_program.h"
#include "runtime/cpu/rules.h"

namespace plait::cpu {
namespace {

Replacement vectorize(Rewriter& b, const NodeRef& node) {
  if (!is_fusable(node, kTarget)) return std::nullopt;
  return add_program(b, *translate(node), node.inputs(), {node.op_name()});
}

// Tries a node of the op on such inputs.
bool is_vectorized(const Op& op, DType dtype) {
  Builder b;
  std::vector<Value> inputs;
  for (const Parameter& parameter : op.signature.inputs) {
    const bool is_condition = parameter.types && parameter.types->only_dtype() == DType::Bool;
    if (!parameter.optional)
      inputs.push_back(b.input(parameter.name, is_condition ? DType::Bool : dtype, {2}));
  }
  Attributes attrs;
  if (op.signature.attribute(attr::to)) attrs.set(attr::to, DType::Float32);
  try {
    return is_fusable(*producer(Scope::of(b).add(op, inputs, attrs)), kTarget);
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Strings vectorized_ops() {
  Strings ops = translated_ops();
  std::erase_if(ops, [](const std::string& name) {
    const Op& op = registry().get(name);
    return !is_vectorized(op, DType::Float32) && !is_vectorized(op, DType::Bool);
  });
  return ops;
}

void add_elementwise(Rules& rules) {
  rules.closing.push_back({kVectorize, translated_ops(), vectorize});
  rules.closing.push_back(elementwise_fusion(kTarget));
  rules.add_maker(op::fused::Elementwise,
                  [](const NodeRef& node, auto&) { return tile_kernel(*program_of(node)); });
}

}  // namespace plait::cpu
