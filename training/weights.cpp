#include "training/weights.h"

#include "autodiff/parameters.h"
#include "builder/replay.h"
#include "builder/scope.h"
#include "ir/convert.h"

namespace plait {

Graph copy_the_rest(Replay& replay, const Graph& graph) {
  replay.declare_inputs_and_weights();
  for (const Node& node : graph.nodes) {
    if (!replay[node.outputs[0]]) replay.copy(node);
  }
  replay.declare_outputs_and_names();
  return finish(replay.target());
}

TensorMap stored_tensors(const Graph& graph) {
  TensorMap tensors;
  for (const ValueId weight : graph.weights) {
    tensors.emplace(graph.values[weight].name, *graph.fact(weight).value);
  }
  for (const auto& [input, fallback] : graph.inputs) {
    if (fallback) tensors.emplace(graph.values[input].name, *fallback);
  }
  return tensors;
}

Graph with_weights(const Graph& graph, const TensorMap& tensors) {
  Replay replay(graph, Builder());
  Scope& scope = Scope::of(replay.target());
  const auto new_tensor = [&](ValueId value, const Tensor& old) {
    const auto entry = tensors.find(graph.values[value].name);
    return entry == tensors.end() ? old : entry->second.astype(old.dtype());
  };
  for (auto [input, fallback] : graph.inputs) {
    if (fallback) fallback = new_tensor(input, *fallback);
    replay.bind(input, scope.add_input(graph.values[input].name, graph.fact(input), fallback));
  }
  for (const ValueId weight : graph.weights) {
    const Tensor tensor = new_tensor(weight, *graph.fact(weight).value);
    replay.bind(weight, scope.add_weight(graph.values[weight].name, tensor));
  }
  return copy_the_rest(replay, graph);
}

Graph weights_as_inputs(const Graph& graph, const Strings& names) {
  Builder b;
  Replay replay(graph, b);
  for (const std::string& name : names) {
    const Fact& fact = graph.fact(graph.find(name));
    const Value input = b.input(name, Type{widened(fact.dtype), fact.shape});
    replay.bind(graph.find(name), as_type(b, input, fact.dtype));
  }
  return copy_the_rest(replay, graph);
}

TensorMap matrices_to_read_in_place(const Graph& graph) {
  constexpr size_t kSmallestMatrix = size_t{256} << 10, kSmallestSum = size_t{128} << 20;
  TensorMap matrices;
  size_t sum = 0;
  for (const Node& node : graph.nodes) {
    if (!node.op->is(op::MatMul) && !node.op->is(op::Gemm)) continue;
    ValueId operand = node.inputs[1];
    const int source = graph.values[operand].producer;
    if (source != kNoNode && graph.nodes[source].op->is(op::Transpose))
      operand = graph.nodes[source].inputs[0];
    const Tensor* matrix = stored_tensor(graph, operand);
    if (!matrix || matrix->dtype() != DType::Float32 || matrix->bytes() < kSmallestMatrix) continue;
    if (matrices.emplace(graph.values[operand].name, *matrix).second) sum += matrix->bytes();
  }
  return sum < kSmallestSum ? TensorMap() : matrices;
}

}  // namespace plait
