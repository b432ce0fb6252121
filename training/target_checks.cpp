#include "training/target_checks.h"

#include <algorithm>

#include "ir/convert.h"
#include "plait/op/check.h"
#include "plait/op/dims.h"

namespace plait {
namespace {

int64_t row_of(int64_t element, const Tensor& tensor) {
  return tensor.rank() == 0 ? 0 : element / (tensor.size() / tensor.dim(0));
}

FeedCheck on_input(const Graph& graph, const std::string& name,
                   const std::function<void(const std::string&, const Tensor&)>& check) {
  const auto input = std::ranges::find(
      graph.inputs, name, [&](const Graph::Input& each) { return graph.values[each.value].name; });
  const size_t position = input - graph.inputs.begin();
  return [=](std::span<const Tensor> feeds) {
    if (position < feeds.size() && !feeds[position].is_cuda()) check(name, feeds[position]);
  };
}

}  // namespace

void check_labels(const std::string& name, const Tensor& labels, const Dim& classes,
                  int64_t ignored) {
  const Ints numbers = to_ints(labels);
  const int64_t limit = classes.is_constant() ? classes.value() : INT64_MAX;
  const auto bad = std::ranges::find_if(
      numbers, [&](int64_t label) { return label != ignored && (label < 0 || label >= limit); });
  if (bad == numbers.end()) return;
  fail(
      "'{}' has the label {} in row {}, which is out of range: the classes count from 0{}, and "
      "the label that is ignored is {}",
      name, *bad, row_of(bad - numbers.begin(), labels),
      classes.is_constant() ? message(" to {}", limit - 1) : "", ignored);
}

void check_probabilities(const std::string& name, const Tensor& targets) {
  const Floats numbers = to_floats(targets);
  // Resized masks and smoothed labels overshoot by a rounding error.
  constexpr double kSlack = 1e-3;
  const auto bad =
      std::ranges::find_if(numbers, [](double p) { return p < -kSlack || p > 1 + kSlack; });
  if (bad == numbers.end()) return;
  fail("'{}' has {} in row {}, but targets that are probabilities lie between 0 and 1", name, *bad,
       row_of(bad - numbers.begin(), targets));
}

FeedCheck target_check(const Graph& graph, const Loss& loss) {
  if (const auto* binary = std::get_if<BinaryCrossEntropy>(&loss)) {
    return on_input(graph, binary->targets, check_probabilities);
  }
  const auto* entropy = std::get_if<CrossEntropy>(&loss);
  if (!entropy) return [](std::span<const Tensor>) {};
  if (entropy->soft_labels) return on_input(graph, entropy->labels, check_probabilities);
  const Dims& shape = *graph.fact(graph.find(entropy->logits)).shape;
  const Dim classes = shape[normalize_axis(entropy->axis, shape.size())];
  const auto check = [classes, ignored = entropy->ignore_index](const auto& name, auto& labels) {
    check_labels(name, labels, classes, ignored);
  };
  return on_input(graph, entropy->labels, check);
}

}  // namespace plait
