#include "training/decoder.h"

#include <algorithm>

#include "builder/replay.h"
#include "builder/scope.h"
#include "ops/nn/formulas.h"

namespace plait {
namespace {

// y and x, if the logits are made of y = Unsqueeze(Gather(x, -1, axis=1)).
std::optional<std::pair<ValueId, ValueId>> cut_to_last_position(const Graph& graph) {
  for (ValueId value = graph.find(DecoderPorts::kLogits); value != kAbsent;) {
    const Dims shape = graph.fact(value).shape.value_or(Dims{});
    if (shape.size() != 3 || shape[1] != 1 || graph.values[value].producer == kNoNode) break;
    const Node& node = graph.nodes[graph.values[value].producer];
    const ValueId input = node.inputs.empty() ? kAbsent : node.inputs[0];
    if (node.op->is(op::Unsqueeze) && graph.values[input].producer != kNoNode) {
      const Node& gather = graph.nodes[graph.values[input].producer];
      if (!gather.op->is(op::Gather) || gather.attrs[attr::axis] != 1) break;
      const std::optional<Tensor>& index = graph.fact(gather.inputs[1]).value;
      if (!index || index->rank() > 0 || index->astype(DType::Int64).item<int64_t>() != -1) break;
      return std::pair(value, gather.inputs[0]);
    }
    value = input;
  }
  return std::nullopt;
}

}  // namespace

Graph on_whole_sequences(const Graph& decoder, const DecoderPorts& ports) {
  Graph graph = decoder;
  const auto is_past = [&](ValueId value) {
    return value != kAbsent &&
           std::ranges::count(ports.caches, graph.values[value].name, &DecoderPorts::Cache::past);
  };
  const auto is_flag = [&](ValueId value) {
    return graph.values[value].name == DecoderPorts::kHasPast;
  };
  std::erase_if(graph.inputs, [&](const Graph::Input& input) {
    return is_past(input.value) || is_flag(input.value);
  });
  std::erase_if(graph.outputs, [&](const Graph::Output& output) {
    return std::ranges::count(ports.caches, output.name, &DecoderPorts::Cache::present);
  });

  Builder b;
  Replay replay(graph, b);
  replay.declare_inputs_and_weights();
  const Dim batch = b.value(DecoderPorts::kIds).dim(0);
  for (const DecoderPorts::Cache& cache : ports.caches) {
    Dims shape(cache.empty_shape.begin(), cache.empty_shape.end());
    if (cache.batch_axis) shape[*cache.batch_axis] = batch;
    replay.bind(graph.find(cache.past), filled(b, shape, 0, cache.dtype));
  }
  const NamedTensors first_feeds = ports.feeds(1, 0, 1);
  if (const Tensor* flag = first_feeds.find(DecoderPorts::kHasPast))
    replay.bind(graph.find(DecoderPorts::kHasPast), b.constant(*flag));

  const auto cut = cut_to_last_position(graph);
  for (const Node& node : graph.nodes) {
    std::vector<Value> inputs = replay[node.inputs];
    if (cut && node.outputs[0] == cut->first) {
      replay.bind(cut->first, replay[cut->second]);
    } else if (node.op->is(op::If) && is_flag(node.inputs[0])) {
      inputs.erase(inputs.begin());
      replay.bind_outputs(node, inline_graph(b, node.attrs[attr::else_branch], inputs));
    } else {
      for (size_t i = 0; node.op->is(op::microsoft::GroupQueryAttention) && i < inputs.size();
           ++i) {
        if (is_past(node.inputs[i])) inputs[i] = {};
      }
      replay.bind_outputs(node, copy_node(b, node, inputs));
    }
  }
  replay.declare_outputs_and_names();
  return finish(b);
}

}  // namespace plait
