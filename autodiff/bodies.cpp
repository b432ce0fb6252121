#include "autodiff/bodies.h"

#include "builder/scope.h"

namespace plait {

Builder make_body(Builder& b, const std::vector<Type>& input_types, const BodyFunction& compute) {
  Builder body = b.subgraph();
  Scope& scope = Scope::of(body);
  scope.faults = Faults::Defer;
  std::vector<Value> inputs;
  for (const Type& type : input_types) inputs.push_back(scope.add_input("", type));
  int count = 0;
  for (const Value& output : compute(body, inputs)) {
    scope.add_output(message("result_{}", count++), output);
  }
  return body;
}

Results repeat(Builder& b, const Value& trips, const std::vector<Value>& initial,
               const LoopStep& step) {
  std::vector<Type> types = {{DType::Int64, Dims{}}, {DType::Bool, Dims{}}};
  for (const Value& value : initial) types.push_back(value.type());
  const Builder body = make_body(b, types, [&](Builder& inner, const std::vector<Value>& inputs) {
    const std::vector<Value> carried(inputs.begin() + 2, inputs.end());
    return joined({inputs[1]}, step(inner, inputs[0], carried));
  });
  return b.loop(body, trips, true, initial);
}

Type item_type(const Value& sequence) {
  return {sequence.dtype(), sequence.type().shape};
}

std::vector<Value> captures_of(const NodeRef& node) {
  const std::vector<Value> inputs = node.inputs();
  return {inputs.end() - node_of(node).captures, inputs.end()};
}

std::vector<Value> joined(std::vector<Value> first, const std::vector<Value>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace plait
