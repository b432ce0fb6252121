#include "autodiff/grad.h"

#include <algorithm>

#include "autodiff/parameters.h"
#include "autodiff/reverse_pass.h"
#include "builder/replay.h"
#include "builder/scope.h"
#include "plait/gradients.h"

namespace plait {
namespace {

// Frees a name that an earlier gradient has, by renaming that one.
void vacate(Graph& graph, const std::string& name) {
  if (!graph.names.contains(name)) return;
  const ValueId value = graph.names.at(name);
  const std::string other = unused_name(graph, name);
  graph.names.erase(name);
  graph.names.emplace(other, value);
  if (graph.values[value].name == name) graph.values[value].name = other;
  for (Graph::Output& output : graph.outputs) {
    if (output.name == name) output.name = other;
  }
}

// While it lives, the values of some weights are unknown, so no rule builds them into the graph.
// They may change later, by training, or be what a second derivative is taken with respect to.
class HiddenWeights {
 public:
  explicit HiddenWeights(Graph& graph) : graph_(graph) {}
  ~HiddenWeights() {
    for (auto& [value, tensor] : tensors_) graph_.values[value].fact.value = std::move(tensor);
  }

  void hide(ValueId weight) {
    std::optional<Tensor>& tensor = graph_.values[weight].fact.value;
    if (tensor) tensors_.emplace_back(weight, *std::exchange(tensor, std::nullopt));
  }

 private:
  Graph& graph_;
  std::vector<std::pair<ValueId, Tensor>> tensors_;
};

// Copies the source into the builder, and appends the gradients as outputs.
std::vector<Expansion> build_gradients(Builder& b, const Graph& source, const std::string& of,
                                       const Strings& names) {
  Graph& graph = Scope::of(b).graph;
  Replay replay(source, b);
  replay.declare_inputs_and_weights();
  HiddenWeights hidden(graph);
  const std::vector<bool> reached = differentiable_ancestors(source, source.find(of));
  for (const ValueId weight : source.weights) {
    if (reached[weight]) hidden.hide(Scope::id_of(replay[weight]));
  }
  replay.copy_all();
  replay.declare_outputs_and_names();

  std::vector<Value> variables;
  for (const std::string& name : names) variables.push_back(b.value(name));
  ReversePass pass(b, variables);
  const Value result = b.value(of);
  pass.seed(result, b.expand(scalar(b, 1, result.dtype()), b.shape(result)));
  pass.run();
  for (size_t i = 0; i < names.size(); ++i) {
    vacate(graph, gradient_name(names[i]));
    b.output(gradient_name(names[i]), pass.gradient_or_zeros(variables[i]));
  }
  return pass.expansions();
}

}  // namespace

std::string gradient_name(const std::string& value_name) {
  return "Gradient___" + value_name;
}

Strings variables_of(const Graph& graph, const std::string& of, const Strings& wrt) {
  const Fact& result = graph.fact(graph.find(of));
  require(result.is_tensor() && is_float(result.dtype),
          "only a tensor of floats can be differentiated, but '{}' is {}", of, Type(result));
  if (wrt.empty()) {
    const Strings parameters = parameters_of(graph, graph.find(of));
    require(!parameters.empty(), "'{}' depends on no weights; name the values wanted in wrt", of);
    return parameters;
  }
  Strings names;
  for (const std::string& name : wrt) {
    const Type& type = graph.fact(graph.find(name));
    require(is_differentiable(type), "only floats have gradients, but '{}' is {}", name, type);
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

Model grad(const Model& model, const std::string& of, const Strings& wrt) {
  const Strings names = variables_of(graph_of(model), of, wrt);
  Builder b;
  const std::vector<Expansion> expansions =
      build_gradients(b, separate_symbols(graph_of(model)), of, names);
  return model_of(merge_expansions(finish(b), expansions));
}

}  // namespace plait
