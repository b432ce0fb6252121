#include "cli/feeds.h"

#include <fmt/format.h>

#include <filesystem>

#include "cli/generate.h"
#include "formats/npy.h"
#include "formats/safetensors.h"
#include "plait/op/check.h"

namespace plait::cli {
namespace {

// A lone .npy file is for the input of the file's name, or for the only input that needs a value.
std::string input_for(const std::filesystem::path& file, const std::vector<Port>& inputs) {
  Strings needed;
  for (const Port& input : inputs) {
    if (input.name == file.stem()) return input.name;
    if (!input.has_default) needed.push_back(input.name);
  }
  require(needed.size() == 1, "say which of the inputs {} the file is for, as in NAME={}", needed,
          file.string());
  return needed[0];
}

NamedTensors read_argument(const std::string& argument, const std::vector<Port>& inputs) {
  // Both names and paths may hold an equals sign.
  for (const Port& input : inputs) {
    const std::string prefix = input.name + "=";
    if (argument.starts_with(prefix))
      return {{input.name, read_npy(argument.substr(prefix.size()))}};
  }
  const size_t equals = argument.find('=');
  if (equals != std::string::npos && !std::filesystem::exists(argument)) {
    return {{argument.substr(0, equals), read_npy(argument.substr(equals + 1))}};
  }
  if (argument.ends_with(".npz")) return read_npz(argument);
  if (argument.ends_with(".safetensors")) return read_safetensors(argument).tensors;
  require(argument.ends_with(".npy"), "'{}' needs to be a .npy, .npz or .safetensors file",
          argument);
  return {{input_for(argument, inputs), read_npy(argument)}};
}

}  // namespace

const std::string kFeedHelp =
    "Inputs are NAME=FILE.npy, or a .npz or .safetensors file of named arrays. With no files they\n"
    "are generated; a symbolic size is then 1 on a first axis and 32 elsewhere, unless it is "
    "set.\n";

void add_feed_options(Command& command, FeedOptions& options) {
  command.option("inputs,-i,--input", "[NAME=]FILE", options.files, "Files that hold the inputs");
  command.flag("--generate", options.generate, "Generate the inputs that the files lack");
  command.option("--seed", "N", options.seed, "The seed of generated inputs");
  add_size_options(command, options.sizes);
}

NamedTensors gather_feeds(const Model& model, const FeedOptions& options) {
  InputSizes sizes(graph_of(model), options.sizes);
  NamedTensors feeds;
  for (const std::string& argument : options.files) {
    for (const auto& [name, tensor] : read_argument(argument, model.inputs())) {
      require(!feeds.find(name), "input '{}' is given twice", name);
      feeds.set(name, tensor);
      sizes.learn(name, tensor.shape());
    }
  }
  if (!options.files.empty() && !options.generate) return feeds;

  sizes.assume_defaults();
  // A file's functions learn the shapes of their arguments, and so the sizes that indices have to
  // stay below, only when the graph is copied.
  const Graph graph = with_input_types(graph_of(model), InputSizes(graph_of(model), {}).types());
  std::mt19937_64 random(options.seed);
  for (const Graph::Input& input : graph.inputs) {
    const std::string& name = graph.values[input.value].name;
    if (input.fallback || feeds.find(name)) continue;
    feeds.set(name, generate_input(graph, input.value, sizes, random));
    fmt::print(stderr, "generated {}: {}\n", name, to_string(feeds[name]));
  }
  return feeds;
}

}  // namespace plait::cli
