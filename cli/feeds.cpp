#include "cli/feeds.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "cli/dataset.h"
#include "cli/generate.h"
#include "plait/op/check.h"
#include "runtime/session/decoder_ports.h"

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

// Empty if the argument is a file of named arrays.
std::optional<NamedTensors::Entry> read_single(const std::string& argument,
                                               const std::vector<Port>& inputs) {
  // Both names and paths may hold an equals sign.
  for (const Port& input : inputs) {
    const std::string prefix = input.name + "=";
    if (argument.starts_with(prefix))
      return {{input.name, read_array(argument.substr(prefix.size()))}};
  }
  const size_t equals = argument.find('=');
  if (equals != std::string::npos && !std::filesystem::exists(argument)) {
    return {{argument.substr(0, equals), read_array(argument.substr(equals + 1))}};
  }
  if (argument.ends_with(".npz") || argument.ends_with(".safetensors")) return std::nullopt;
  require(argument.ends_with(".npy"), "'{}' needs to be a .npy, .npz or .safetensors file",
          argument);
  return {{input_for(argument, inputs), read_array(argument)}};
}

// Other arrays than the inputs, such as labels, are left aside. But while an input has no array,
// one of them may be its own under a wrong name, so they are kept for the Session to refuse.
NamedTensors read_feeds(const Strings& arguments, const std::vector<Port>& inputs) {
  NamedTensors feeds, spare;
  const auto add = [&](const std::string& name, const Tensor& array) {
    require(!feeds.find(name), "input '{}' is given twice", name);
    const auto input = std::ranges::find(inputs, name, &Port::name);
    const bool is_tensor = input != inputs.end() && input->type.kind == Kind::Tensor;
    feeds.set(name, is_tensor ? converted(name, array, input->type.dtype) : array);
  };
  for (const std::string& argument : arguments) {
    if (const auto single = read_single(argument, inputs)) {
      add(single->first, single->second);
      continue;
    }
    const Arrays arrays = read_arrays(argument);
    for (const std::string& name : arrays.names()) {
      if (std::ranges::count(inputs, name, &Port::name) > 0) {
        add(name, *arrays.find(name));
      } else if (const Tensor* array = arrays.tensors.find(name)) {
        spare.set(name, *array);
      }
    }
  }
  if (feeds.size() >= inputs.size()) return feeds;
  for (const auto& [name, array] : spare) add(name, array);
  return feeds;
}

// A decoder's sizes depend on one another: the mask covers the cache and the new tokens. The cache
// is empty unless its length or the mask's is set. Returns the inputs that follow from the sizes.
NamedTensors settle_decoder(const DecoderPorts& ports, InputSizes& sizes) {
  const auto size_or = [&](const std::string& input, size_t axis, int64_t otherwise) {
    const auto type = sizes.types().find(input);
    if (type == sizes.types().end() || type->second.shape.value_or(Dims{}).size() <= axis)
      return otherwise;
    const Dim& dim = (*type->second.shape)[axis];
    return dim.is_constant() ? dim.value() : otherwise;
  };
  const int64_t batch = size_or(DecoderPorts::kIds, 0, 1);
  const int64_t count = size_or(DecoderPorts::kIds, 1, kDefaultInnerSize);
  int64_t past = std::max<int64_t>(size_or(DecoderPorts::kMask, 1, 0) - count, 0);
  for (const DecoderPorts::Cache& cache : ports.caches) {
    if (cache.length_axis) past = size_or(cache.past, *cache.length_axis, past);
  }
  sizes.set_shape(DecoderPorts::kIds, {batch, count});
  for (const DecoderPorts::Cache& cache : ports.caches)
    sizes.set_shape(cache.past, cache.shape(batch, past));
  return ports.feeds(batch, past, count);
}

}  // namespace

const std::string kFeedHelp =
    "Inputs are NAME=FILE.npy, or a .npz or .safetensors file of named arrays. With no files they\n"
    "are generated; a symbolic size is then 1 on a first axis and 32 elsewhere, unless it is "
    "set.\nA language model's cache is empty unless its length is set, and the mask follows.\n";

void add_feed_options(Command& command, FeedOptions& options) {
  command.option("inputs,-i,--input", "[NAME=]FILE", options.files, "Files that hold the inputs");
  command.flag("--generate", options.generate, "Generate the inputs that the files lack");
  command.option("--seed", "N", options.seed, "The seed of generated inputs");
  add_size_options(command, options.sizes);
}

NamedTensors gather_feeds(const Model& model, const FeedOptions& options) {
  InputSizes sizes(graph_of(model), options.sizes);
  NamedTensors feeds = read_feeds(options.files, model.inputs());
  for (const auto& [name, tensor] : feeds) sizes.learn(name, tensor.shape());
  if (!options.files.empty() && !options.generate) return feeds;

  const std::optional<DecoderPorts> decoder = DecoderPorts::with_cache(graph_of(model));
  const NamedTensors derived = decoder ? settle_decoder(*decoder, sizes) : NamedTensors();
  sizes.assume_defaults();
  // A file's functions learn the shapes of their arguments, and so the sizes that indices have to
  // stay below, only when the graph is copied.
  const Graph graph = with_input_types(graph_of(model), InputSizes(graph_of(model), {}).types());
  std::mt19937_64 random(options.seed);
  for (const Graph::Input& input : graph.inputs) {
    const std::string& name = graph.values[input.value].name;
    if (input.fallback || feeds.find(name)) continue;
    const Tensor* given = derived.find(name);
    feeds.set(name, given ? *given : generate_input(graph, input.value, sizes, random));
    fmt::print(stderr, "generated {}: {}\n", name, to_string(feeds[name]));
  }
  return feeds;
}

}  // namespace plait::cli
