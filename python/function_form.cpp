// A model as a function of its parameters, which is how plait.torch runs it.
#include <algorithm>

#include "autodiff/parameters.h"
#include "autodiff/rules.h"
#include "base/warning.h"
#include "builder/replay.h"
#include "ir/convert.h"
#include "python/arrays.h"
#include "training/keyed_randomness.h"
#include "training/modes.h"
#include "training/node_mapping.h"
#include "training/parameters/choice.h"
#include "training/parameters/restoration.h"
#include "training/parameters/torch_training.h"
#include "training/weights.h"

namespace plait::python {
namespace {

Graph restored(const Graph& file) {
  Restoration restoration = restore_parameters(with_nodes_as_weights(file));
  std::ranges::for_each(restoration.warnings, warn);
  return std::move(restoration.graph);
}

// The weights that some output depends on, in the graph's order.
Strings parameters_of_outputs(const Graph& graph) {
  Strings used, names;
  for (const Graph::Output& output : graph.outputs) {
    if (!is_differentiable(graph.fact(output.value))) continue;
    std::ranges::copy(default_weights(graph, output.value), std::back_inserter(used));
  }
  for (const ValueId value : stored_values(graph)) {
    const std::string& name = graph.values[value].name;
    if (std::ranges::count(used, name)) names.push_back(name);
  }
  return names;
}

class FunctionForm {
 public:
  explicit FunctionForm(const ModelLike& source)
      : original_(restored(graph_of(to_model(source)))),
        graph_(without_calls(torch::as_it_trains(separate_symbols(original_)))) {
    statistics = in_mode(graph_, Mode::AsWritten).statistics;
    parameters = parameters_of_outputs(graph_);
    std::erase_if(parameters,
                  [&](const auto& name) { return std::ranges::count(statistics, name); });
    key = unused_name(graph_, "random key");
    is_random = std::ranges::any_of(graph_.nodes, [](const Node& outer) {
      return any_node(outer, [](const Node& node) { return node.op->has(Trait::Random); });
    });
  }

  Data stored(const std::string& name) const {
    const Tensor& tensor = *stored_tensor(graph_, graph_.find(name));
    return nb::borrow<Data>(to_python(tensor.astype(widened(tensor.dtype()))));
  }

  Model function(bool training) const {
    GraphInMode moded = in_mode(graph_, training ? Mode::AsWritten : Mode::Inference);
    Graph& graph = moded.graph;
    for (Graph::Output& output : std::span(graph.outputs).last(moded.statistics.size())) {
      output.name = unused_name(graph, "statistic");
      graph.names.emplace(output.name, output.value);
    }
    Strings fed = parameters;
    fed.insert(fed.end(), statistics.begin(), statistics.end());
    return model_of(with_keyed_randomness(weights_as_inputs(graph, fed), key));
  }

  Model with(const nb::dict& weights) const {
    TensorMap tensors;
    for (const auto [name, array] : weights) tensors.emplace(to_string(name), to_tensor(array));
    return model_of(with_weights(original_, tensors));
  }

  Strings parameters, statistics;
  std::string key;
  bool is_random;

 private:
  Graph original_;
  Graph graph_;
};

}  // namespace

void bind_function_form(nb::module_& m) {
  nb::class_<FunctionForm>(m, "FunctionForm", "A model as a function of its parameters.")
      .def(nb::init<const ModelLike&>())
      .def_ro("parameters", &FunctionForm::parameters)
      .def_ro("statistics", &FunctionForm::statistics, "The running statistics that it updates.")
      .def_ro("key", &FunctionForm::key, "The input that decides all random numbers.")
      .def_ro("is_random", &FunctionForm::is_random)
      .def("stored", &FunctionForm::stored, "A parameter or statistic, in float32 or wider.")
      .def("function", &FunctionForm::function,
           "The model with parameters, statistics and key as inputs. In training, its last outputs "
           "are the new statistics.")
      .def("with_weights", &FunctionForm::with,
           nb::sig("def with_weights(self, weights: dict[str, typing.Any], /) -> Model"));
}

}  // namespace plait::python
