#include "training/parameters/torch_training.h"

#include <algorithm>
#include <charconv>
#include <ranges>

#include "builder/replay.h"
#include "ir/notes.h"
#include "ir/op.h"
#include "training/node_mapping.h"
#include "training/parameters/torch_operands.h"

namespace plait::torch {
namespace {

std::string_view unfolding_of(const Graph& graph, const Node& node) {
  const Notes* notes = graph.metadata.notes.get();
  return notes ? note_on(notes->nodes, node.name, note::kUnfolded) : "";
}

bool is_training_batch_norm(const Call* call, const Node& node) {
  constexpr size_t kTraining = 5;
  return call && node.op->is(op::BatchNormalization) && call->argument(kTraining) == "True";
}

Value fixed_batch_norm(Builder& b, const Node& node, const std::vector<Value>& inputs) {
  Ints shape(inputs[0].rank() - 1, 1);
  shape.at(0) = -1;
  const Value factor = inputs[1] / b.sqrt(inputs[4] + node.attrs[attr::epsilon]);
  return inputs[0] * b.reshape(factor, shape) + b.reshape(inputs[2] - inputs[3] * factor, shape);
}

Value without_gradient_for_padding(Builder& b, const Call& call, const Value& ids,
                                   const Value& rows) {
  const std::string text = call.argument(2);
  int64_t padding = -1;
  std::from_chars(text.data(), text.data() + text.size(), padding);
  if (padding < 0) return rows;
  return b.where(b.unsqueeze(b.equal(ids, padding), Ints{-1}), b.stop_gradient(rows), rows);
}

}  // namespace

Graph as_it_trains(const Graph& graph) {
  const Program program(graph);
  if (program.members().empty()) return graph;
  Builder b;
  Replay replay(graph, b);
  replay.declare_inputs_and_weights();
  for (Node node : graph.nodes) {
    const Call* call = program.call_of(node);
    std::vector<Value> inputs = replay[node.inputs];
    for (size_t i = 0; call && i < inputs.size(); ++i) {
      const std::optional<Operand> operand = operand_of(*call, node, i);
      const bool is_detached = operand && stem_of(operand->argument) == "detach";
      if (is_detached && inputs[i]) inputs[i] = b.stop_gradient(inputs[i]);
    }
    if (node.op->is(op::BatchNormalization) && unfolding_of(graph, node) == "lost") {
      replay.bind(node.outputs[0], fixed_batch_norm(b, node, inputs));
      continue;
    }
    if (is_training_batch_norm(call, node)) node.attrs.set(attr::training_mode, true);
    Results results = copy_node(b, node, inputs);
    if (call && call->function == "embedding" && node.op->is(op::Gather)) {
      results[0] = without_gradient_for_padding(b, *call, inputs[1], results[0]);
    }
    replay.bind_outputs(node, results);
  }
  replay.declare_outputs_and_names();
  return finish(b);
}

std::string loss_of_training_mode(const Graph& graph, bool asked) {
  const Program program(graph);
  const auto has = [&](const std::function<bool(const Node&)>& test) {
    return std::ranges::any_of(graph.nodes, [&](const Node& node) { return any_node(node, test); });
  };
  const auto trains = [&](const Node& node) {
    return is_training_batch_norm(program.call_of(node), node);
  };
  const auto is_lost = [&](const Node& node) { return unfolding_of(graph, node) == "lost"; };
  if (!asked && !has([&](const Node& node) { return trains(node) && is_lost(node); })) return "";

  const auto drops = [](const Node& node) { return node.op->name().ends_with(op::Dropout); };
  const auto has_modes = [&](const Node& node) {
    return drops(node) || node.attrs.has(attr::training_mode);
  };
  // The older exporter gives the weight of such a convolution a name of its own.
  const auto is_folded = [&](const Node& node) {
    return !unfolding_of(graph, node).empty() ||
           (node.op->is(op::Conv) && graph.values[node.inputs[1]].name.starts_with("onnx::Conv"));
  };
  // After eval(), dropout is a clone(), of which no node is left.
  const auto follows_dropout = [&](const Node& node) {
    const Call* call = program.call_of(node);
    const auto is_clone = [](const std::string& argument) { return stem_of(argument) == "clone"; };
    return call && std::ranges::any_of(call->arguments | std::views::join, is_clone);
  };
  std::string loss;
  if (std::ranges::any_of(graph.nodes, is_folded)) {
    loss =
        "the exporter folded BatchNorm into the layers before it, and any trained values are lost";
  } else if (!has(has_modes)) {
    loss = "the model has no Dropout or BatchNormalization to switch";
  } else if (!has(drops) && !has(trains) && has(follows_dropout)) {
    loss = "the model was exported after eval(), which leaves out any Dropout";
  } else {
    return "";
  }
  return "in training mode, " + loss +
         ". PyTorch keeps both if the module is exported after train(), with optimize=False; or "
         "with dynamo=False, training=TrainingMode.TRAINING and do_constant_folding=False";
}

}  // namespace plait::torch
