#include "training/step_graph.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "autodiff/recomputation.h"
#include "autodiff/reverse_pass.h"
#include "builder/replay.h"
#include "builder/scope.h"
#include "ops/tensor/graph_pieces.h"
#include "patterns/patterns.h"
#include "patterns/shape_checks.h"
#include "training/keyed_randomness.h"
#include "training/modes.h"
#include "training/sample_count.h"
#include "training/vocabulary_loss.h"

namespace plait {
namespace {

// Makes inputs of the weights that change, and of those that it puts in `frozen`.
Graph with_weights_fed(const Graph& objective, const Strings& changing,
                       const TrainerOptions& options, Objective::Use use, TensorMap& frozen) {
  Graph graph = weights_as_inputs(objective, changing);
  if (options.optimize && options.device == "cpu") {
    frozen = matrices_to_read_in_place(graph);
    graph = with_logits_in_parts(std::move(graph), use == Objective::Use::Step);
  }
  const auto names = std::views::keys(frozen);
  if (!frozen.empty()) graph = weights_as_inputs(graph, {names.begin(), names.end()});
  return with_shape_checks(graph);
}

// Simplified only once the changing weights are inputs, so that none is folded away, and before it
// is differentiated, so that a spelled-out LayerNorm or GELU gets the gradient of the whole.
Graph forward_pass(const Graph& graph, const Strings& changing, const TrainerOptions& options,
                   TensorMap& frozen) {
  Graph forward = with_weights_fed(graph, changing, options, Objective::Use::Step, frozen);
  if (options.optimize) forward = simplify(std::move(forward), options.disabled_patterns);
  return with_keyed_randomness(forward, kRandomKeyInput);
}

// Copies now what a value depends on and has not been copied, and returns the value's copy.
Value copy_needed(Replay& replay, const Graph& graph, ValueId value) {
  std::set<int> nodes;
  for (std::vector<ValueId> pending = {value}; !pending.empty();) {
    const ValueId next = pending.back();
    pending.pop_back();
    if (next == kAbsent || replay[next]) continue;
    const int node = graph.values[next].producer;
    if (!nodes.insert(node).second) continue;
    pending.insert(pending.end(), graph.nodes[node].inputs.begin(), graph.nodes[node].inputs.end());
  }
  for (const int node : nodes) replay.copy(graph.nodes[node]);
  return replay[value];
}

// The node after which a gradient lacks only a cast, a transpose or the like. Those stand at the
// very end of the backward pass if the forward pass starts by applying them to every weight.
int last_node_for(const Graph& graph, ValueId gradient) {
  int node = graph.values[gradient].producer;
  while (node != kNoNode && graph.nodes[node].inputs.size() == 1) {
    node = graph.values[graph.nodes[node].inputs[0]].producer;
  }
  return node;
}

// Copies the graph's nodes, and hands each gradient to the updater as early as it can be had.
void copy_passes(Replay& replay, const Graph& graph, std::span<const Graph::Output> gradients,
                 Updater& updater) {
  std::multimap<int, size_t> by_last_node;
  for (size_t i = 0; i < gradients.size(); ++i) {
    by_last_node.emplace(last_node_for(graph, gradients[i].value), i);
  }
  auto next = by_last_node.begin();
  for (int node = 0; node < std::ssize(graph.nodes); ++node) {
    if (!replay[graph.nodes[node].outputs[0]]) replay.copy(graph.nodes[node]);
    for (; next != by_last_node.end() && next->first <= node; ++next) {
      updater.add_gradient(next->second, copy_needed(replay, graph, gradients[next->second].value));
    }
  }
}

}  // namespace

// The forward and backward passes. After the objective's outputs come the new `statistics`, the
// gradients of `trained`, the count of samples if training is distributed, and the loss as a
// scalar.
Graph StepGraph::with_gradients(const Objective& objective, const TrainerOptions& options) {
  const GraphInMode moded =
      in_mode(objective.graph, options.training_mode ? Mode::Training : Mode::AsWritten);
  statistics = moded.statistics;
  Strings candidates = objective.trainable;
  std::erase_if(candidates, [&](const auto& name) { return std::ranges::count(statistics, name); });
  changing = candidates;
  changing.insert(changing.end(), statistics.begin(), statistics.end());

  Builder b;
  Scope& scope = Scope::of(b);
  scope.adopt(forward_pass(moded.graph, changing, options, frozen));
  std::vector<Value> weights;
  for (const std::string& name : candidates) weights.push_back(b.value(name));
  ReversePass pass(b, weights);
  const Value loss = b.value(objective.loss);
  const Value one = scalar(b, 1, loss.dtype());
  pass.seed(loss, b.reshape(one, b.shape(loss)));
  pass.run();

  for (const Value& weight : weights) {
    const Value gradient = pass.gradient(weight);
    require(gradient || std::ranges::count(options.trainable, weight.name()) == 0,
            "'{}' cannot be trained: no gradient of the loss reaches it", weight.name());
    if (!gradient) continue;
    trained.push_back(weight.name());
    scope.add_output("", gradient);
  }
  require(!trained.empty(), "there is nothing to train: no gradient of '{}' reaches a weight",
          objective.loss);
  if (options.distributed) {
    std::vector<Value> fed;
    for (const Graph::Input& input : objective.graph.inputs) {
      fed.push_back(b.value(objective.graph.values[input.value].name));
    }
    scope.add_output("", sample_count(b, loss, fed));
  }
  // The reshape stops a loss that turns out to have several elements.
  scope.add_output("", reshape_to(b, loss, {}));
  Graph passes = merge_expansions(finish(b), pass.expansions());
  if (options.recompute) passes = with_recomputation(passes, passes.find(objective.loss));
  return passes;
}

StepGraph::StepGraph(const Objective& objective, const UpdateRule& rule,
                     const TrainerOptions& options, distributed::Exchange* exchange) {
  const Graph passes = with_gradients(objective, options);
  const size_t returned = objective.graph.outputs.size();
  const auto new_statistics = std::span(passes.outputs).subspan(returned);
  const auto gradients = new_statistics.subspan(statistics.size());

  Builder b;
  Replay replay(passes, b);
  replay.declare_inputs_and_weights();
  std::vector<Value> weights;
  for (const std::string& name : trained) weights.push_back(b.value(name));
  std::optional<Combiner> ranks;
  if (exchange) {
    const Value samples = copy_needed(replay, passes, gradients[trained.size()].value);
    ranks.emplace(b, *exchange, weights, samples, options.exchange_precision == "bf16");
  }
  Updater updater(b, rule, options, weights, ranks ? &*ranks : nullptr);
  copy_passes(replay, passes, gradients.first(trained.size()), updater);
  for (size_t i = 0; i < statistics.size(); ++i) {
    updater.add_statistic(b.value(statistics[i]), replay[new_statistics[i].value]);
  }
  replay.declare_outputs_and_names();
  std::vector<Graph::Output>& outputs = Scope::of(b).graph.outputs;
  outputs.resize(returned);

  Value loss = replay[passes.outputs.back().value];
  if (ranks) {
    loss = ranks->whole_loss(loss);
    const auto output = std::ranges::find(outputs, objective.loss, &Graph::Output::name);
    *output = {"", Scope::id_of(reshape_like(b, loss, Scope::of(b).value(output->value)))};
  }
  state = updater.finish(loss);
  graph = finish(b);
}

EvaluationGraph::EvaluationGraph(const Objective& objective, const Strings& changing,
                                 const TrainerOptions& options) {
  graph = with_weights_fed(in_mode(objective.graph, Mode::Inference).graph, changing, options,
                           Objective::Use::Evaluation, frozen);
  graph = with_keyed_randomness(graph, kRandomKeyInput);
}

}  // namespace plait
