#include "runtime/session/carried_state.h"

#include <algorithm>
#include <utility>

#include "builder/replay.h"
#include "plait/op/check.h"
#include "runtime/backend/device.h"

namespace plait {
namespace {

// A carried input need not be fed.
std::vector<Port> with_defaults(std::vector<Port> inputs, const SessionOptions& options) {
  for (const auto& [output, input] : options.state) {
    const auto port = std::ranges::find(inputs, input, &Port::name);
    if (port != inputs.end()) port->has_default = true;
  }
  return inputs;
}

// Symbols are not compared, since they stand for other sizes in the next run.
bool may_follow(const Type& output, const Type& input) {
  const auto may_fit = [](const Dim& a, const Dim& b) {
    return !a.is_constant() || !b.is_constant() || a == b;
  };
  if (output.kind != input.kind || output.dtype != input.dtype) return false;
  return !output.shape || !input.shape || std::ranges::equal(*output.shape, *input.shape, may_fit);
}

// The size that a fed input gives to a named dimension.
std::optional<int64_t> fed_size(const Dim& dim, const std::vector<Port>& inputs,
                                std::span<const Tensor> feeds) {
  for (size_t i = 0; i < feeds.size(); ++i) {
    if (feeds[i].kind() != Kind::Tensor || !inputs[i].type.shape) continue;
    const Dims& shape = *inputs[i].type.shape;
    const auto same = std::ranges::find(shape, dim);
    if (same != shape.end()) return feeds[i].shape()[same - shape.begin()];
  }
  return std::nullopt;
}

}  // namespace

CarriedState::CarriedState(const Model& model, const SessionOptions& options)
    : feeds_(with_defaults(model.inputs(), options), graph_of(model).symbols_are_hints),
      buffers_(options.device == "cuda") {
  const Graph& graph = graph_of(model);
  for (const auto& [output, input] : options.state) {
    require(!std::ranges::count(feedbacks_, input, &Feedback::input),
            "two outputs are fed back to the input '{}'", input);
    require(!std::ranges::count(options.outputs, output),
            "'{}' is carried as state, and so cannot be among the outputs", output);
    const size_t position = feeds_.position(input);
    const Type &given = graph.fact(graph.find(output)), &wanted = inputs()[position].type;
    require(may_follow(given, wanted),
            "the output '{}' ({}) cannot be fed back to the input '{}' ({})", output, given, input,
            wanted);
    feedbacks_.push_back(
        {output, input, position, graph.inputs[position].fallback.has_value(), given});
  }
  for (const std::string& name : options.outputs)
    outputs_.push_back({name, graph.fact(graph.find(name))});
  if (options.outputs.empty()) outputs_ = model.outputs();
  std::erase_if(outputs_, [&](const Port& port) { return options.state.contains(port.name); });
}

Model CarriedState::wrap(const Model& model, const SessionOptions& options) {
  Graph graph = separate_symbols(graph_of(model));
  graph.outputs.clear();
  for (const Port& port : outputs_) graph.outputs.push_back({port.name, graph.find(port.name)});
  for (const Feedback& feedback : feedbacks_)
    graph.outputs.push_back({feedback.output, graph.find(feedback.output)});
  if (options.optimize)
    graph = with_growing_caches(std::move(graph), feedbacks_, options.disabled_patterns);
  return model_of(std::move(graph));
}

// Zeros. An open size is that of the fed dimension of the same name, or else 0. Where the tensor is
// empty in any case, as a cache is, its other open sizes are those that the output will have.
Tensor CarriedState::first_value(const Feedback& feedback, std::span<const Tensor> feeds) const {
  const Type& type = inputs()[feedback.position].type;
  if (type.optional) return {};
  if (type.kind == Kind::Sequence) return Tensor::sequence(type.dtype, {});
  require(type.kind == Kind::Tensor && type.shape, "input '{}' ({}) must be fed in the first run",
          feedback.input, type);
  const auto size_of_dim = [&](const Dim& dim) {
    return dim.is_constant() ? dim.value() : fed_size(dim, inputs(), feeds);
  };
  Shape shape, as_output;
  for (const Dim& dim : *type.shape) {
    const size_t axis = shape.size();
    const bool grows =
        std::cmp_equal(axis, feedback.growing_axis.value_or(-1)) && !dim.is_constant();
    std::optional<int64_t> size = grows ? 0 : size_of_dim(dim);
    shape.push_back(size.value_or(0));
    if (!size && feedback.output_type.shape)
      size = size_of_dim((*feedback.output_type.shape)[axis]);
    as_output.push_back(size.value_or(0));
  }
  return {type.dtype, std::ranges::count(as_output, 0) ? as_output : shape};
}

void CarriedState::run(std::span<const Tensor> feeds, std::span<Tensor> results, Run run_model) {
  feeds_.check(feeds);
  require(results.size() == outputs_.size(), "the session has {} outputs, not {}", outputs_.size(),
          results.size());
  const std::lock_guard lock(mutex_);
  std::vector<Tensor> arguments(feeds.begin(), feeds.end());
  for (size_t i = 0; i < feedbacks_.size(); ++i) {
    const Feedback& feedback = feedbacks_[i];
    Tensor& argument = arguments[feedback.position];
    const bool is_fed = argument.kind() != Kind::None;
    if (!is_fed && !values_.empty()) {
      if (feedback.growing_axis) buffers_.make_room(values_[i]);
      argument = values_[i];
      continue;
    }
    if (!is_fed && !feedback.has_default) argument = first_value(feedback, feeds);
    if (feedback.growing_axis) argument = to_stored(argument, *feedback.growing_axis, buffers_);
  }
  std::vector<Tensor> all(results.begin(), results.end());
  all.resize(results.size() + feedbacks_.size(),
             buffers_.is_on_device() ? result_on_device() : Tensor());
  try {
    const CacheBuffers::Use use(buffers_);
    run_model(arguments, all);
  } catch (...) {
    buffers_.roll_back();
    buffers_.keep_only(values_);
    throw;
  }
  buffers_.commit();

  const auto carried = all.begin() + std::ssize(results);
  std::move(all.begin(), carried, results.begin());
  values_.assign(std::move_iterator(carried), std::move_iterator(all.end()));
  buffers_.keep_only(values_);
}

NamedTensors CarriedState::values() const {
  const std::lock_guard lock(mutex_);
  NamedTensors named;
  for (size_t i = 0; i < values_.size(); ++i) {
    const std::optional<int> axis = feedbacks_[i].growing_axis;
    const Tensor value = values_[i].to_host();
    named.set(feedbacks_[i].input, axis ? from_stored(value, *axis) : value.clone());
  }
  return named;
}

void CarriedState::reset() {
  const std::lock_guard lock(mutex_);
  values_.clear();
  buffers_.keep_only({});
}

}  // namespace plait
