#include "plait/model.h"

#include "ir/graph.h"
#include "ir/printer.h"

namespace plait {

std::vector<Port> Model::inputs() const {
  std::vector<Port> ports;
  for (const Graph::Input& input : graph_->inputs) {
    const ValueInfo& info = graph_->values[input.value];
    ports.push_back({info.name, info.fact, input.fallback.has_value()});
  }
  return ports;
}

std::vector<Port> Model::outputs() const {
  std::vector<Port> ports;
  for (const Graph::Output& output : graph_->outputs) {
    ports.push_back({output.name, graph_->fact(output.value)});
  }
  return ports;
}

NamedTensors Model::weights() const {
  NamedTensors tensors;
  for (const ValueId weight : graph_->weights) {
    tensors.set(graph_->values[weight].name, *graph_->fact(weight).value);
  }
  return tensors;
}

std::string Model::to_text() const {
  return print(*graph_);
}

}  // namespace plait
