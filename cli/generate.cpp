#include "cli/generate.h"

#include <algorithm>
#include <array>

#include "ir/dims.h"
#include "ir/op.h"
#include "ir/survey.h"
#include "plait/op/check.h"

namespace plait::cli {
namespace {

// The sizes that the integers in a node's input 1 have to stay below. None, if they are no indices.
Dims indexed_sizes(const Graph& graph, const Node& node) {
  const std::string& op = node.op->name();
  const bool has_axis = op == op::Gather || op == op::GatherElements || op == op::ScatterElements;
  const bool has_tuples = op == op::GatherND || op == op::ScatterND;
  const bool has_labels = op == op::SoftmaxCrossEntropyLoss || op == op::NegativeLogLikelihoodLoss;
  const bool has_start = node.op->domain == "plait" && op.starts_with("Dynamic");
  if (!has_axis && !has_tuples && !has_labels && !has_start) return {};
  const std::optional<Dims>& shape = graph.fact(node.inputs[0]).shape;
  if (!shape || has_start) return {1};
  if (has_tuples) return *shape;
  return {shape->at(normalize_axis(has_axis ? node.attrs[attr::axis] : 1, std::ssize(*shape)))};
}

bool passes_elements_on(const Op& op) {
  return op.has(Trait::View) || op.has(Trait::MovesElements) || op.is(op::Cast) ||
         op.is(op::Identity);
}

// Follows a value's elements through the graph, to every size that they index.
void find_indexed_sizes(const Graph& graph, ValueId source, Dims& found) {
  std::vector<bool> holds_source(graph.values.size());
  holds_source[source] = true;
  for (const Node& node : graph.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] == kAbsent || !holds_source[node.inputs[i]]) continue;
      if (node.op->has_bodies()) {
        // Arguments and captures are a body's last inputs, in the node's order.
        const size_t from_end = node.inputs.size() - i;
        for (const Graph* body : bodies_of(node)) {
          if (from_end > body->inputs.size()) continue;
          find_indexed_sizes(*body, body->inputs[body->inputs.size() - from_end].value, found);
        }
      } else if (passes_elements_on(*node.op) && !node.op->signature.input(i).types) {
        for (const ValueId output : node.outputs) holds_source[output] = true;
      } else if (i == 1) {
        std::ranges::copy(indexed_sizes(graph, node), std::back_inserter(found));
      }
    }
  }
}

// Inclusive.
struct Range {
  int64_t low;
  int64_t high;
};

Range integer_range(const Graph& graph, ValueId input, const InputSizes& sizes) {
  const ValueInfo& info = graph.values[input];
  if (info.name.find("mask") != std::string::npos) return {1, 1};
  Range range{0, INT64_MAX};
  if (info.fact.dtype == DType::Bool) range.high = 1;
  if (size_of(info.fact.dtype) == 1) range.high = std::min<int64_t>(range.high, INT8_MAX);
  if (size_of(info.fact.dtype) == 2) range.high = INT16_MAX;
  Dims indexed;
  find_indexed_sizes(graph, input, indexed);
  if (indexed.empty() && size_of(info.fact.dtype) > 1) return {1, 1};
  for (const Dim& dim : indexed) {
    const Dim size = sizes.resolve(dim);
    range.high = std::clamp<int64_t>(size.is_constant() ? size.value() - 1 : 0, 0, range.high);
  }
  return range;
}

template <class T, class Draw>
Tensor drawn(const Shape& shape, const Draw& draw) {
  Tensor tensor = Tensor::uninitialized(dtype_of<T>(), shape);
  std::generate_n(tensor.data<T>(), tensor.size(), draw);
  return tensor;
}

}  // namespace

Tensor generate_input(const Graph& graph, ValueId input, const InputSizes& sizes,
                      std::mt19937_64& random) {
  const std::string& name = graph.values[input].name;
  const Type& type = sizes.types().at(name);
  require(type.key == DType::Undefined, "input '{}' holds maps, which cannot be generated", name);
  require(type.shape.has_value(), "the rank of input '{}' is unknown: give --shape {}=SIZES", name,
          name);
  const Shape shape = to_shape(*type.shape);
  const auto make_tensor = [&] {
    if (type.dtype == DType::String) {
      static constexpr std::array kWords{"red", "green", "blue", "black", "white"};
      return drawn<std::string>(shape, [&] { return kWords[random() % kWords.size()]; });
    }
    if (is_integer(type.dtype) || type.dtype == DType::Bool) {
      const Range range = integer_range(graph, input, sizes);
      std::uniform_int_distribution<int64_t> integers(range.low, range.high);
      return drawn<int64_t>(shape, [&] { return integers(random); }).astype(type.dtype);
    }
    // Positive, so that logarithms, roots and quotients are finite.
    std::uniform_real_distribution<float> floats(0.001F, 0.999F);
    return drawn<float>(shape, [&] { return floats(random); }).astype(type.dtype);
  };
  if (type.kind != Kind::Sequence) return make_tensor();
  return Tensor::sequence(type.dtype, {make_tensor(), make_tensor()});
}

}  // namespace plait::cli
