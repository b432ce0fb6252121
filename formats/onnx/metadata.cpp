#include "plait/metadata.h"

#include "formats/onnx/standard_form.h"

namespace plait {

ModelMetadata metadata(const Model& model) {
  const Graph& graph = graph_of(model);
  return {.graph_name = graph.name,
          .producer = graph.metadata.producer,
          .domain = graph.metadata.domain,
          .description = graph.metadata.description,
          .version = graph.metadata.version,
          .properties = graph.metadata.properties};
}

std::vector<Port> declared_outputs(const Model& model) {
  std::vector<Port> ports;
  for (const Graph::Output& output : graph_of(model).outputs) {
    ports.push_back({output.name, saved_type(graph_of(model), output, false)});
  }
  return ports;
}

}  // namespace plait
