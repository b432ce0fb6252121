// plait check
#include <fmt/format.h>

#include <algorithm>

#include "autodiff/parameters.h"
#include "cli/difference.h"
#include "cli/feeds.h"
#include "cli/files.h"
#include "cli/text.h"
#include "formats/npy.h"
#include "ir/op.h"
#include "plait/gradients.h"
#include "plait/op/check.h"
#include "training/node_mapping.h"

namespace plait::cli {
namespace {

struct CheckOptions {
  std::string model;
  FeedOptions feeds;
  SessionOptions session;
  std::optional<double> tolerance;
  bool gradients = false;
  std::string of, reference;
  Strings wrt;
};

void check_fast_path(const Model& model, const NamedTensors& feeds, const SessionOptions& session,
                     std::optional<double> tolerance) {
  const Comparer comparer(model, feeds, session, tolerance);
  const std::vector<Comparison> outputs = comparer.compare();
  std::vector<Strings> rows{{"output", "error", "tolerance", ""}};
  for (const Comparison& output : outputs) {
    rows.push_back({output.name, fmt::format("{:.2g}", output.error),
                    fmt::format("{:.2g}", output.tolerance), output.differs() ? "differs" : "ok"});
  }
  print_table("<>><", rows);

  const auto symptom = std::ranges::find_if(outputs, &Comparison::differs);
  if (symptom == outputs.end()) return fmt::print("The fast path agrees with the reference.\n");
  const auto [node, cause] = comparer.first_difference(*symptom);
  require(node != nullptr, "output '{}' differs, though no node computes it", cause.name);
  const bool is_random = node->op->has(Trait::Random);
  fail("the first node that differs is {}: its output '{}' has a relative error of {}{}",
       describe(*node), cause.name, fmt::format("{:.2g}", cause.error),
       is_random ? " (it draws random numbers)" : "");
}

// The model with float32 activations, if it lets products round them to 8 bits.
std::optional<Model> without_rounding(const Model& model) {
  constexpr int64_t kInt8Accuracy = 4;
  bool rounds = false;
  const NodeMapper exact = [&](Builder& b, Node node, const std::vector<Value>& inputs) {
    if (node.op->is(op::microsoft::MatMulNBits) &&
        node.attrs[attr::accuracy_level] == kInt8Accuracy) {
      node.attrs.set(attr::accuracy_level, 0);
      rounds = true;
    }
    return map_bodies(b, node, inputs, exact);
  };
  Builder b;
  Replay replay(graph_of(model), b);
  replay.declare_inputs_and_weights();
  map_nodes(replay, graph_of(model), exact);
  replay.declare_outputs_and_names();
  return rounds ? std::optional(b.build()) : std::nullopt;
}

// The reference does not round. So that the allowance for rounding hides no other fault, the model
// is first checked without it.
void check_outputs(const Model& model, const NamedTensors& feeds, const CheckOptions& options) {
  constexpr double kRoundingTolerance = 0.1;
  const std::optional<Model> exact = without_rounding(model);
  if (!exact) return check_fast_path(model, feeds, options.session, options.tolerance);
  fmt::print("With float32 activations\n");
  check_fast_path(*exact, feeds, options.session, options.tolerance);
  fmt::print("\nWith activations rounded to 8 bits, as accuracy_level=4 allows\n");
  check_fast_path(model, feeds, options.session, options.tolerance.value_or(kRoundingTolerance));
}

// The output named "loss", or else the first one that holds floats.
std::string default_result(const Model& model) {
  const std::vector<Port> outputs = model.outputs();
  auto found = std::ranges::find(outputs, "loss", &Port::name);
  if (found == outputs.end()) {
    found =
        std::ranges::find_if(outputs, [](const Port& port) { return is_float(port.type.dtype); });
  }
  require(found != outputs.end(), "no output holds floats; name a value with --of");
  return found->name;
}

// The weights that would be trained, or for a model without any, its float inputs.
Strings default_variables(const Model& model, const std::string& of) {
  Strings names = parameters_of(graph_of(model), graph_of(model).find(of));
  if (!names.empty()) return names;
  for (const Port& input : model.inputs()) {
    if (is_float(input.type.dtype) && input.type.kind == Kind::Tensor) names.push_back(input.name);
  }
  return names;
}

void check_gradients(const Model& model, const NamedTensors& feeds, const CheckOptions& options) {
  const std::string of = options.of.empty() ? default_result(model) : options.of;
  const Strings wrt = options.wrt.empty() ? default_variables(model, of) : options.wrt;
  GradientCheckOptions settings;
  settings.tolerance = options.tolerance;
  if (!options.reference.empty()) settings.reference = read_npz(options.reference);
  const GradientReport report = plait::check_gradients(model, feeds, of, wrt, settings);
  fmt::print("For '{}', {}\n", of, to_string(report));
}

void check(const CheckOptions& options) {
  require(
      options.gradients || (options.of.empty() && options.wrt.empty() && options.reference.empty()),
      "--of, --wrt and --reference go with --gradients");
  require(options.tolerance.value_or(0) >= 0, "--tolerance must be a number from 0 up");
  const Model model = read_model(options.model);
  const NamedTensors feeds = gather_feeds(model, options.feeds);
  if (options.gradients) return check_gradients(model, feeds, options);
  check_outputs(model, feeds, options);
}

}  // namespace

void add_check_command(Command& plait) {
  const auto options = std::make_shared<CheckOptions>();
  Command command = plait.subcommand(
      "check", "Compare the fast path with the reference, and name the first node that differs",
      kFeedHelp + R"(
The error is the largest difference, divided by the largest magnitude in the reference's result.
With --gradients it is the norm of the difference over that of the gradient, and 1e-5 passes.

Examples:
  plait check model.onnx --size batch=4
  plait check model.onnx inputs.npz --tolerance 1e-6
  plait check model.onnx --gradients --of logits --wrt fc.weight)");
  command.required("model", options->model, "An ONNX file");
  add_feed_options(command, options->feeds);
  command.option("--tolerance", "ERROR", options->tolerance,
                 "The error to allow; by default 1e-4 for float32, and none for integers");
  command.flag("--gradients", options->gradients,
               "Compare gradients with finite differences, and name the node at fault");
  command.option("--of", "NAME", options->of,
                 "The value to differentiate; by default 'loss', or the first float output");
  command.option(
      "--wrt", "NAME", options->wrt,
      "A value whose gradient is checked; by default, each weight that would be trained");
  command.option("--reference", "FILE", options->reference,
                 "A .npz file of the gradients to expect, in place of finite differences");
  add_session_options(command, options->session);
  command.action([options] { check(*options); });
}

}  // namespace plait::cli
