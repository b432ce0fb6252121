#include "training/node_mapping.h"

#include <algorithm>

#include "ir/op.h"
#include "ir/survey.h"

namespace plait {
namespace {

Results inline_call(Builder& b, const Node& node, const std::vector<Value>& inputs) {
  if (!node.op->is(op::Call)) return map_bodies(b, node, inputs, inline_call);
  return map_body(b, node.attrs[attr::callee], inputs, inline_call);
}

}  // namespace

void map_nodes(Replay& replay, const Graph& graph, const NodeMapper& mapper) {
  for (const Node& node : graph.nodes) {
    replay.bind_outputs(node, mapper(replay.target(), node, replay[node.inputs]));
  }
}

Results map_body(Builder& b, const Graph& body, const std::vector<Value>& inputs,
                 const NodeMapper& mapper) {
  Replay replay(body, b);
  for (size_t i = 0; i < inputs.size(); ++i) replay.bind(body.inputs[i].value, inputs[i]);
  map_nodes(replay, body, mapper);
  return replay.outputs();
}

Results map_bodies(Builder& b, const Node& node, const std::vector<Value>& inputs,
                   const NodeMapper& mapper) {
  return copy_node(b, node, inputs, [&](Builder& inner, const Graph& body, const auto& arguments) {
    return map_body(inner, body, arguments, mapper);
  });
}

bool any_node(const Node& node, const std::function<bool(const Node&)>& test) {
  const auto within = [&](const Graph* body) {
    return std::ranges::any_of(body->nodes, [&](const Node& n) { return any_node(n, test); });
  };
  return test(node) || std::ranges::any_of(bodies_of(node), within);
}

Graph without_calls(const Graph& graph) {
  Replay replay(graph, Builder());
  replay.declare_inputs_and_weights();
  map_nodes(replay, graph, inline_call);
  replay.declare_outputs_and_names();
  return finish(replay.target());
}

}  // namespace plait
