#include "autodiff/parameters.h"

#include <algorithm>
#include <map>

#include "autodiff/rules.h"
#include "ir/survey.h"

namespace plait {
namespace {

// Float inputs that configure an op, or hold a table that is not meant to be learned.
bool is_setting(const Op& op, size_t input) {
  static const std::map<std::string, Strings> settings = {
      {op::BatchNormalization, {"mean", "variance"}},
      {op::DequantizeLinear, {"scale", "zero_point"}},
      {op::Dropout, {"ratio"}},
      {op::NegativeLogLikelihoodLoss, {"weights"}},
      {op::OneHot, {"indices", "depth", "values"}},
      {op::QuantizeLinear, {"scale", "zero_point"}},
      {op::Range, {"start", "limit", "delta"}},
      {op::Resize, {"roi", "scales"}},
      {op::RotaryEmbedding, {"cos", "sin"}},
      {op::SoftmaxCrossEntropyLoss, {"weights"}},
  };
  const auto names = settings.find(op.name());
  return names != settings.end() &&
         std::ranges::count(names->second, op.signature.input(input).name) > 0;
}

std::vector<bool> ancestors(const Graph& graph, const std::vector<ValueId>& results);

// For each of a node's inputs, whether its outputs may depend on it differentiably.
std::vector<bool> differentiable_inputs(const Node& node) {
  const int count = static_cast<int>(node.inputs.size());
  std::vector<bool> differentiable(count);
  for (int i = 0; i < count - node.captures; ++i) {
    differentiable[i] = !node.op->reads_only_shape_of(i) && !is_setting(*node.op, i);
  }
  for (const Graph* body : bodies_of(node)) {
    std::vector<ValueId> outputs;
    for (const Graph::Output& output : body->outputs) outputs.push_back(output.value);
    const std::vector<bool> reached = ancestors(*body, outputs);
    for (int i = 1; i <= node.captures; ++i) {
      if (reached[body->inputs.end()[-i].value]) differentiable[count - i] = true;
    }
  }
  return differentiable;
}

std::vector<bool> ancestors(const Graph& graph, const std::vector<ValueId>& results) {
  std::vector<bool> reached(graph.values.size());
  const auto reach = [&](ValueId value) {
    if (value != kAbsent && is_differentiable(graph.fact(value))) reached[value] = true;
  };
  std::ranges::for_each(results, reach);
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](ValueId v) { return reached[v]; })) continue;
    if (blocks_gradients(*node->op)) continue;
    const std::vector<bool> differentiable = differentiable_inputs(*node);
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      if (differentiable[i]) reach(node->inputs[i]);
    }
  }
  return reached;
}

}  // namespace

std::vector<bool> differentiable_ancestors(const Graph& graph, ValueId result) {
  return ancestors(graph, {result});
}

const Tensor* stored_tensor(const Graph& graph, ValueId value) {
  if (graph.values[value].producer != kNoNode) return nullptr;
  if (graph.fact(value).value) return &*graph.fact(value).value;
  const auto input = std::ranges::find(graph.inputs, value, &Graph::Input::value);
  return input != graph.inputs.end() && input->fallback ? &*input->fallback : nullptr;
}

std::vector<ValueId> stored_values(const Graph& graph) {
  std::vector<ValueId> stored = graph.weights;
  for (const Graph::Input& input : graph.inputs) {
    if (input.fallback) stored.push_back(input.value);
  }
  return stored;
}

Strings parameters_of(const Graph& graph, ValueId result) {
  const std::vector<bool> reached = differentiable_ancestors(graph, result);
  Strings names;
  for (const ValueId value : stored_values(graph)) {
    if (!reached[value] || stored_tensor(graph, value)->rank() == 0) continue;
    names.push_back(graph.values[value].name);
  }
  return names;
}

std::string unused_name(const Graph& graph, const std::string& stem) {
  std::string name = stem;
  for (int i = 1; graph.names.contains(name); ++i) name = message("{}_{}", stem, i);
  return name;
}

}  // namespace plait
