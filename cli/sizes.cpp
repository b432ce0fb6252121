#include "cli/sizes.h"

#include <algorithm>
#include <charconv>
#include <ranges>
#include <set>

#include "builder/replay.h"
#include "builder/scope.h"
#include "ir/dims.h"

namespace plait::cli {
namespace {

// Splits "name=value". The name may itself hold an equals sign.
std::pair<std::string, std::string> split_setting(const std::string& text, const char* form) {
  const size_t equals = text.rfind('=');
  require(equals != std::string::npos, "needs {}, got '{}'", form, text);
  return {text.substr(0, equals), text.substr(equals + 1)};
}

int64_t parse_size(std::string_view text) {
  int64_t size = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), size);
  require(error == std::errc() && end == text.end() && size >= 0, "'{}' is not a size", text);
  return size;
}

// From "1,3,224" or "1x3x224".
Shape parse_shape(std::string text) {
  std::ranges::replace(text, 'x', ',');
  Shape shape;
  for (const auto part : std::views::split(text, ',')) {
    shape.push_back(parse_size({part.begin(), part.end()}));
  }
  return shape;
}

}  // namespace

void add_size_options(Command& command, SizeOptions& options) {
  command.option("--size", "NAME=N", options.sizes, "Set a symbolic size, as in batch=4");
  command.option("--shape", "INPUT=SIZES", options.shapes,
                 "Set an input's whole shape, as in image=1,3,224,224");
}

InputSizes::InputSizes(const Graph& graph, const SizeOptions& options) : graph_(graph) {
  std::set<std::string> known;
  for (const Graph::Input& input : graph.inputs) {
    const ValueInfo& info = graph.values[input.value];
    types_[info.name] = info.fact;
    for (const Dim& dim : info.fact.shape.value_or(Dims{})) {
      for (const std::string& symbol : symbols_of(dim)) known.insert(symbol);
    }
  }
  for (const std::string& setting : options.sizes) {
    const auto [symbol, size] = split_setting(setting, "--size NAME=N");
    require(known.contains(symbol), "no input has a size named '{}'; the names are {}", symbol,
            known);
    symbols_[symbol] = parse_size(size);
  }
  resolve_types();
  for (const std::string& setting : options.shapes) {
    const auto [input, shape] = split_setting(setting, "--shape INPUT=SIZES");
    set_shape(input, parse_shape(shape));
  }
}

void InputSizes::set_shape(const std::string& input, const Shape& shape) {
  const auto type = types_.find(input);
  require(type != types_.end(), "the model has no input '{}'; its inputs are {}", input,
          std::views::keys(types_));
  const Type& declared = graph_.fact(graph_.find(input));
  require(!declared.shape || may_equal(*declared.shape, to_dims(shape)),
          "input '{}' is {}, so it cannot have the shape {}", input, declared, shape);
  learn(input, shape);
  type->second.shape = to_dims(shape);
}

void InputSizes::learn(const std::string& input, const Shape& shape) {
  const auto type = types_.find(input);
  if (type == types_.end() || !type->second.shape) return;
  const Dims& dims = *type->second.shape;
  for (size_t axis = 0; axis < std::min(dims.size(), shape.size()); ++axis) {
    if (const std::string* symbol = symbol_name(dims[axis])) symbols_.emplace(*symbol, shape[axis]);
  }
  resolve_types();
}

void InputSizes::assume_defaults() {
  for (const Graph::Input& input : graph_.inputs) {
    if (input.fallback) learn(graph_.values[input.value].name, input.fallback->shape());
  }
  for (const Graph::Input& input : graph_.inputs) {
    std::optional<Dims>& shape = types_.at(graph_.values[input.value].name).shape;
    for (size_t axis = 0; shape && axis < shape->size(); ++axis) {
      const int64_t size = axis == 0 ? 1 : kDefaultInnerSize;
      Dim& dim = (*shape)[axis];
      if (dim.is_unknown()) dim = size;
      for (const std::string& symbol : symbols_of(dim)) symbols_.emplace(symbol, size);
    }
  }
  resolve_types();
}

Dim InputSizes::resolve(const Dim& dim) const {
  return substitute(dim, [&](const std::string& symbol) {
    const auto size = symbols_.find(symbol);
    return size == symbols_.end() ? Dim(symbol) : Dim(size->second);
  });
}

void InputSizes::resolve_types() {
  for (auto& [name, type] : types_) {
    if (!type.shape) continue;
    for (Dim& dim : *type.shape) dim = resolve(dim);
  }
}

Graph with_input_types(const Graph& graph, const TypesByName& types) {
  Builder b;
  Replay replay(graph, b);
  for (const auto& [value, fallback] : graph.inputs) {
    const std::string& name = graph.values[value].name;
    replay.bind(value, Scope::of(b).add_input(name, types.at(name), fallback));
  }
  replay.declare_inputs_and_weights();
  replay.copy_all();
  replay.declare_outputs_and_names();
  return finish(b);
}

}  // namespace plait::cli
