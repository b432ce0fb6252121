#include "patterns/branch_sizes.h"

#include <algorithm>

#include "builder/replay.h"
#include "builder/scope.h"
#include "patterns/op_handles.h"

namespace plait {
namespace {

Results copy_with_own_sizes(Builder& b, const Graph& branch, std::vector<Value> captures) {
  const auto is_input = [](const Value& source) { return !producer(source); };
  for (Value& capture : captures) {
    const std::optional<NodeRef> sizes = producer(capture, op::DimValues);
    if (sizes && std::ranges::all_of(sizes->inputs(), is_input))
      capture = copy_node(b, node_of(*sizes), sizes->inputs());
  }
  return inline_graph(b, branch, std::move(captures));
}

}  // namespace

Graph with_sizes_in_branches(Graph graph) {
  const auto is_if = [](const Node& node) { return node.op->is(op::If); };
  if (std::ranges::none_of(graph.nodes, is_if)) return graph;
  Builder b;
  Replay replay(graph, b);
  replay.declare_inputs_and_weights();
  for (const Node& node : graph.nodes) {
    const BodyCopier copy_body = is_if(node) ? copy_with_own_sizes : inline_graph;
    replay.bind_outputs(node, copy_node(b, node, replay[node.inputs], copy_body));
  }
  replay.declare_outputs_and_names();
  return finish(b);
}

}  // namespace plait
