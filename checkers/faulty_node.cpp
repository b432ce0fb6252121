#include "checkers/faulty_node.h"

#include <algorithm>

#include "autodiff/parameters.h"
#include "autodiff/rules.h"
#include "builder/replay.h"
#include "builder/scope.h"
#include "checkers/finite_differences.h"

namespace plait {
namespace {

// For each value, whether it is a float that one of the variables leads to.
std::vector<bool> descendants(const Graph& graph, const Strings& wrt) {
  std::vector<bool> reached(graph.values.size());
  for (const std::string& name : wrt) reached[graph.find(name)] = true;
  const auto is_reached = [&](ValueId value) { return value != kAbsent && reached[value]; };
  for (const Node& node : graph.nodes) {
    if (std::ranges::none_of(node.inputs, is_reached)) continue;
    for (const ValueId output : node.outputs) {
      if (is_differentiable(graph.fact(output))) reached[output] = true;
    }
  }
  return reached;
}

// A node in a graph of its own. A Call is opened up, so that the fault can be found inside it.
struct IsolatedNode {
  Graph graph;
  NamedTensors feeds;
  Strings variables, results;
};

IsolatedNode isolate(const Graph& graph, const Node& node, const std::vector<bool>& varies,
                     const NamedTensors& values) {
  IsolatedNode isolated;
  Builder b;
  std::vector<Value> inputs(node.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (node.inputs[i] == kAbsent) continue;
    const Tensor& tensor = values[graph.values[node.inputs[i]].name];
    const bool is_tensor = graph.fact(node.inputs[i]).is_tensor();
    if (is_tensor && !varies[node.inputs[i]]) {
      inputs[i] = b.constant(tensor);
      continue;
    }
    const std::string name = message("input {}", i);
    inputs[i] = b.input(name, is_tensor ? type_of(tensor) : Type(graph.fact(node.inputs[i])));
    isolated.feeds.set(name, tensor);
    if (is_tensor && tensor.dtype() == DType::Float64) isolated.variables.push_back(name);
  }
  const Results outputs = node.op->is(op::Call) ? inline_graph(b, node.attrs[attr::callee], inputs)
                                                : copy_node(b, node, inputs);
  for (const Value& output : outputs) {
    if (!fact_of(output).is_tensor() || output.dtype() != DType::Float64) continue;
    isolated.results.push_back(message("output {}", isolated.results.size()));
    b.output(isolated.results.back(), output);
  }
  isolated.graph = finish(b);
  return isolated;
}

std::string fault_of(const Node& node, const IsolatedNode& isolated, double tolerance) {
  if (isolated.variables.empty()) return {};
  for (const std::string& result : isolated.results) {
    const Floats errors = finite_difference_errors(isolated.graph, isolated.feeds, result,
                                                   isolated.variables, tolerance);
    if (std::ranges::max(errors) <= tolerance) continue;
    if (!node.op->is(op::Call)) return describe(node);
    const std::string inner =
        find_faulty_node(isolated.graph, isolated.feeds, result, isolated.variables, tolerance);
    return inner.empty() ? describe(node) : message("{} in {}", inner, describe(node));
  }
  return {};
}

}  // namespace

std::string find_faulty_node(Graph graph, const NamedTensors& feeds, const std::string& of,
                             const Strings& wrt, double tolerance) {
  graph.outputs = {{of, graph.find(of)}};
  const std::vector<bool> live = live_nodes(graph);
  const std::vector<bool> varies = descendants(graph, wrt);
  std::vector<const Node*> suspects;
  Strings needed = {of};
  for (int i = std::ssize(graph.nodes) - 1; i >= 0; --i) {
    const Node& node = graph.nodes[i];
    if (!live[i] || std::ranges::none_of(node.outputs, [&](ValueId v) { return varies[v]; }))
      continue;
    suspects.push_back(&node);
    for (const ValueId input : node.inputs) {
      if (input == kAbsent) continue;
      std::string& name = graph.values[input].name;
      if (name.empty()) name = unused_name(graph, message("%{}", input));
      graph.names.emplace(name, input);
      needed.push_back(name);
    }
  }
  const NamedTensors values = reference_values(graph, feeds, needed);
  for (const Node* node : suspects) {
    const std::string fault = fault_of(*node, isolate(graph, *node, varies, values), tolerance);
    if (!fault.empty()) return fault;
  }
  return {};
}

}  // namespace plait
