// plait run
#include <fmt/format.h>

#include <cmath>

#include "cli/feeds.h"
#include "cli/files.h"
#include "cli/text.h"
#include "formats/npy.h"
#include "plait/op/check.h"

namespace plait::cli {
namespace {

struct RunArguments {
  std::string model;
  FeedOptions feeds;
  SessionOptions session;
  std::string output;
  std::optional<double> timeout, megabytes;
};

// A sequence's items are saved as NAME.0, NAME.1 and so on, and a map as NAME.keys and NAME.values.
void flatten(const std::string& name, const Tensor& value, NamedTensors& arrays) {
  if (value.kind() == Kind::Tensor) {
    require(!arrays.find(name), "two arrays would be saved as '{}'", name);
    arrays.set(name, value);
  } else if (value.kind() == Kind::Map) {
    flatten(name + ".keys", value.items()[0], arrays);
    flatten(name + ".values", value.items()[1], arrays);
  } else if (value.kind() == Kind::Sequence) {
    for (size_t i = 0; i < value.items().size(); ++i) {
      flatten(message("{}.{}", name, i), value.items()[i], arrays);
    }
  }
}

void save(const NamedTensors& results, const std::string& path) {
  NamedTensors arrays;
  for (const auto& [name, value] : results) flatten(name, value, arrays);
  if (path.ends_with(".npz")) return write_npz(path, arrays);
  require(arrays.size() == 1,
          "a .npy file holds one array, but there are {}: write a .npz, or choose one with --value",
          arrays.size());
  write_npy(path, arrays.begin()->second);
}

void run(const RunArguments& options) {
  const std::string& path = options.output;
  require(path.empty() || path.ends_with(".npz") || path.ends_with(".npy"),
          "--output needs a .npz or .npy file, got '{}'", path);
  Model model = read_model(options.model);
  const NamedTensors feeds = gather_feeds(model, options.feeds);
  protect_inputs({{"--output", path}});
  SessionOptions session = options.session;
  if (options.megabytes)
    session.memory_limit = std::llround(std::min(*options.megabytes, 1e12) * 1e6);
  const NamedTensors results =
      Session(std::move(model), session).run(feeds, {}, {.timeout = options.timeout});
  if (!path.empty()) save(results, path);
  for (const auto& [name, value] : results) fmt::print("{}: {}\n", name, summarize(value));
}

}  // namespace

void add_run_command(Command& plait) {
  const auto options = std::make_shared<RunArguments>();
  Command command =
      plait.subcommand("run", "Run a model, and summarise or save its outputs", kFeedHelp + R"(
Examples:
  plait run model.onnx --size batch=4
  plait run model.onnx image=cat.npy -o logits.npy
  plait run model.onnx inputs.npz --value hidden -o hidden.npz)");
  command.required("model", options->model, "An ONNX file");
  add_feed_options(command, options->feeds);
  command.option("-o,--output", "FILE", options->output,
                 "Save the outputs as .npz, or one as .npy");
  command.option("--value", "NAME", options->session.outputs,
                 "Compute this output or intermediate; by default, every output");
  command.option("--timeout", "SECONDS", options->timeout, "Give up a run that takes longer");
  command.option("--memory-limit", "MB", options->megabytes,
                 "Give up rather than take more memory");
  add_session_options(command, options->session);
  add_reference_flag(command, options->session);
  command.action([options] { run(*options); });
}

}  // namespace plait::cli
