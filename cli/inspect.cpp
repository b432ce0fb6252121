// plait inspect
#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "autodiff/parameters.h"
#include "cli/feeds.h"
#include "cli/files.h"
#include "cli/flops.h"
#include "cli/profile.h"
#include "cli/text.h"
#include "formats/picture/dot.h"
#include "formats/picture/svg.h"
#include "ir/dims.h"
#include "ir/printer.h"
#include "ir/survey.h"
#include "patterns/patterns.h"
#include "plait/atomic_file.h"
#include "runtime/backend/backend.h"
#include "runtime/backend/device.h"
#include "runtime/execute/program.h"
#include "runtime/session/feeds.h"

namespace plait::cli {
namespace {

struct InspectOptions {
  std::string model;
  FeedOptions feeds;
  SessionOptions session;
  std::string stage;
  bool text = false;
  bool dot = false;
  std::string svg;
  bool times = false;
};

void print_inputs(const Graph& graph) {
  std::vector<Strings> rows;
  for (const Graph::Input& input : graph.inputs) {
    const ValueInfo& info = graph.values[input.value];
    rows.push_back({info.name, to_string(info.fact), input.fallback ? "has a default" : ""});
  }
  fmt::print("Inputs\n");
  print_table("<<<", rows);
}

void print_outputs(const Graph& graph) {
  std::vector<Strings> rows;
  for (const Graph::Output& output : graph.outputs) {
    const Fact& fact = graph.fact(output.value);
    const std::string inferred = to_string(fact);
    const std::string declared = output.declared ? to_string(*output.declared) : inferred;
    const bool may_say_more = declared != inferred && !fact.has_static_shape();
    rows.push_back({output.name, inferred, may_say_more ? "declared as " + declared : ""});
  }
  fmt::print("Outputs\n");
  print_table("<<<", rows);
}

void print_op_counts(const Graph& graph) {
  std::vector<std::pair<std::string, int>> counts;
  int total = 0;
  for (const auto& [op, count] : count_ops(graph)) {
    counts.emplace_back(op, count);
    total += count;
  }
  std::ranges::stable_sort(counts, std::greater(), &std::pair<std::string, int>::second);
  std::vector<Strings> rows;
  for (const auto& [op, count] : counts) rows.push_back({std::to_string(count), op});
  fmt::print("Nodes: {}\n", total);
  print_table("><", rows);
}

void print_weights(const Graph& graph) {
  const std::vector<ValueId> stored = stored_values(graph);
  int64_t elements = 0;
  size_t bytes = 0;
  for (const ValueId value : stored) {
    const Tensor* tensor = stored_tensor(graph, value);
    elements += tensor->size();
    bytes += tensor->bytes();
  }
  fmt::print("Weights: {} tensors, {} elements, {}\n", stored.size(), elements,
             with_unit(static_cast<double>(bytes), "B"));
}

void print_flops(const Graph& graph) {
  InputSizes sizes(graph, {});
  sizes.assume_defaults();
  std::string remarks;
  for (const Graph::Input& input : graph.inputs) {
    const ValueInfo& info = graph.values[input.value];
    if (info.fact.has_static_shape() || !info.fact.shape) continue;
    remarks += message("{} {}{}", remarks.empty() ? ", for" : ",", info.name,
                       *sizes.types().at(info.name).shape);
  }
  try {
    const Flops flops = count_flops(with_input_types(graph, sizes.types()));
    if (flops.uncounted_nodes > 0) {
      remarks += message(", without {} nodes of unknown size", flops.uncounted_nodes);
    }
    fmt::print("FLOPs: {}{}\n", with_unit(flops.count, "FLOP"), remarks);
  } catch (const Error&) {
    fmt::print("FLOPs: unknown{}, which the model does not take; set --size or --shape\n", remarks);
  }
}

void print_host_nodes(const Graph& lowered, const DeviceBackend& device) {
  std::vector<Strings> rows;
  for (const HostNode& node : host_nodes(lowered, device))
    rows.push_back({node.op, node.is_shape_arithmetic ? "shape arithmetic" : "host op", node.name});
  fmt::print("On the host: {} nodes\n", rows.size());
  print_table("<<<", rows);
}

picture::Timings timings_of(const std::vector<NodeTime>& nodes) {
  double total = 0, slowest = std::numeric_limits<double>::min();
  for (const NodeTime& node : nodes) {
    total += node.seconds;
    slowest = std::max(slowest, node.seconds);
  }
  picture::Timings timings;
  for (const NodeTime& node : nodes) {
    const double share = 100 * node.seconds / std::max(total, slowest);
    const std::string text = fmt::format("{}, {:.1f}%", with_unit(node.seconds, "s"), share);
    for (const ValueId output : node.outputs) timings[output] = {text, node.seconds / slowest};
  }
  return timings;
}

void draw_with_times(const InspectOptions& options) {
  require(!options.svg.empty(), "--times needs --svg FILE; `plait bench` lists times as text");
  require(options.stage.empty() || options.stage == "lowered",
          "--times are those of the lowered graph, so --stage cannot be '{}'", options.stage);
  const Model model = read_model(options.model);
  const NamedTensors feeds = gather_feeds(model, options.feeds);
  protect_inputs({{"--svg", options.svg}});
  const FeedChecker checker(model.inputs(), graph_of(model).symbols_are_hints);
  checker.check(checker.by_position(feeds));
  // The picture shows the sizes that were timed.
  TypesByName types = InputSizes(graph_of(model), {}).types();
  for (const auto& [name, tensor] : feeds) {
    if (tensor.kind() == Kind::Tensor) types.at(name).shape = to_dims(tensor.shape());
  }
  const Graph graph =
      specialize_for(with_input_types(graph_of(model), types), options.session, feeds);
  const picture::Timings timings =
      timings_of(profile(graph, options.session, feeds, {.seconds = 1}));
  // Lowering the same graph again numbers its values as in the graph that was timed.
  const std::shared_ptr<const Backend> backend = make_backend(options.session);
  write_atomically(options.svg, picture::draw(backend->lower(graph), timings));
}

void inspect(const InspectOptions& options) {
  require(options.text + options.dot + !options.svg.empty() <= 1,
          "choose one of --text, --dot and --svg");
  if (options.times) return draw_with_times(options);
  require(options.feeds.files.empty(), "input files are only for --times");
  const std::string stage = options.stage.empty() ? "loaded" : options.stage;
  require(stage == "loaded" || stage == "simplified" || stage == "lowered",
          "--stage needs to be loaded, simplified or lowered, got '{}'", stage);
  // A lowered graph may hold ops that belong to the back end.
  const std::shared_ptr<const Backend> backend = make_backend(options.session);

  Graph loaded = graph_of(read_model(options.model));
  protect_inputs({{"--svg", options.svg}});
  if (!options.feeds.sizes.empty()) {
    loaded = with_input_types(loaded, InputSizes(loaded, options.feeds.sizes).types());
  }
  Graph graph = stage == "loaded" ? loaded : specialize(loaded, options.session);
  if (stage == "simplified") graph = simplify(std::move(graph), options.session.disabled_patterns);
  if (stage == "lowered") graph = backend->lower(std::move(graph));
  if (options.text) return fmt::print("{}", print(graph));
  if (options.dot) return fmt::print("{}", picture::to_dot(graph));
  if (!options.svg.empty()) return write_atomically(options.svg, picture::draw(graph));

  print_inputs(loaded);
  print_outputs(loaded);
  print_op_counts(graph);
  print_weights(loaded);
  print_flops(loaded);
  if (const auto* device = dynamic_cast<const DeviceBackend*>(backend.get()))
    print_host_nodes(device->lower(specialize(loaded, options.session)), *device);
}

}  // namespace

void add_inspect_command(Command& plait) {
  const auto options = std::make_shared<InspectOptions>();
  Command command = plait.subcommand(
      "inspect", "Show a model's inputs, outputs, ops, weights and FLOPs, or its whole graph",
      R"(The stages are "loaded" (as in the file; the default), "simplified" (after the rewrites that suit
every device) and "lowered" (fused, as it runs). FLOPs are those of matrix products and
convolutions. --times runs the lowered graph for a second, on inputs such as `plait run` takes.
With --device cuda, it also lists the nodes that would stay on the host; that needs no GPU.

Examples:
  plait inspect model.onnx --size batch=8
  plait inspect model.onnx --text --stage lowered
  plait inspect model.onnx --svg model.svg --times)");
  command.required("model", options->model, "An ONNX file");
  command.flag("--text", options->text, "Print the graph, with each value's inferred type");
  command.flag("--dot", options->dot, "Print the graph for Graphviz");
  command.option("--svg", "FILE", options->svg,
                 "Draw the graph, with each result's type and shape");
  command.flag("--times", options->times, "Show each node's time in the picture");
  command.option("--stage", "NAME", options->stage, "Which graph: loaded, simplified or lowered");
  add_feed_options(command, options->feeds);
  add_session_options(command, options->session);
  command.action([options] { inspect(*options); });
}

}  // namespace plait::cli
