// plait optimize
#include <fmt/format.h>

#include "builder/replay.h"
#include "builder/scope.h"
#include "cli/files.h"
#include "cli/sizes.h"
#include "ir/op.h"
#include "ir/survey.h"
#include "patterns/patterns.h"
#include "runtime/backend/backend.h"

namespace plait::cli {
namespace {

struct OptimizeOptions {
  std::string model;
  std::string output;
  SizeOptions sizes;
  Strings disabled;
};

// Constants are not counted, since a file holds them as initializers.
int node_count(const Graph& graph) {
  int total = 0;
  for (const auto& [op, count] : count_ops(graph)) total += op == op::Constant ? 0 : count;
  return total;
}

void optimize(const OptimizeOptions& options) {
  make_backend({.disabled_patterns = options.disabled});  // refuses a name that no pattern has
  const Model model = read_model(options.model);
  protect_inputs(model_outputs(options.output));
  const TypesByName types = InputSizes(graph_of(model), options.sizes).types();
  Graph graph = separate_symbols(with_input_types(graph_of(model), types));
  graph = simplify(std::move(graph), options.disabled);
  const auto is_not_standard = [](const NodeRef& node) { return op_of(node).domain == "plait"; };
  graph = rewrite(std::move(graph), {decomposing_pattern(is_not_standard)});
  // The inputs' sizes get their own names back.
  graph = with_input_types(graph, types);
  const int remaining = node_count(graph);
  model_of(std::move(graph)).save(options.output);
  fmt::print("Wrote {}: {} nodes, from {}\n", options.output, remaining,
             node_count(graph_of(model)));
}

}  // namespace

void add_optimize_command(Command& plait) {
  const auto options = std::make_shared<OptimizeOptions>();
  Command command = plait.subcommand(
      "optimize", "Write a simplified model as a standard ONNX file",
      R"(Constants and shapes are folded, calls inlined, batch norms merged into convolutions, and
spelled-out ops recognised. Sizes that are set become fixed in the file.

Examples:
  plait optimize model.onnx small.onnx
  plait optimize model.onnx -o fixed.onnx --size batch=1)");
  command.required("model", options->model, "An ONNX file");
  command.required("output,-o,--output", options->output, "The ONNX file to write");
  add_size_options(command, options->sizes);
  add_disable_option(command, options->disabled);
  command.action([options] { optimize(*options); });
}

}  // namespace plait::cli
