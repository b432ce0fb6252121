#include "cli/difference.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/convert.h"
#include "ir/op.h"
#include "plait/op/check.h"

namespace plait::cli {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

double error_of_numbers(const Floats& actual, const Floats& expected) {
  double difference = 0;
  double magnitude = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::isfinite(actual[i]) && std::isfinite(expected[i])) {
      difference = std::max(difference, std::abs(actual[i] - expected[i]));
      magnitude = std::max(magnitude, std::abs(expected[i]));
    } else if (actual[i] != expected[i] && !(std::isnan(actual[i]) && std::isnan(expected[i]))) {
      return kInfinity;
    }
  }
  return difference == 0 ? 0 : difference / magnitude;
}

// A value without a name gets the one that the graph's text shows.
Model with_every_value_named(const Model& model) {
  auto graph = std::make_shared<Graph>(graph_of(model));
  for (ValueId value = 0; value < std::ssize(graph->values); ++value) {
    std::string& name = graph->values[value].name;
    if (!name.empty()) continue;
    name = message("%{}", value);
    while (!graph->names.emplace(name, value).second) name += "'";
  }
  return model_of(std::move(graph));
}

// The computed values from which a difference could reach `value` without passing through one that
// is known to agree, in the order that they are computed.
std::vector<ValueId> suspects_of(const Graph& graph, ValueId value,
                                 const std::vector<bool>& agrees) {
  std::vector<bool> reaches(graph.values.size());
  reaches[value] = true;
  std::vector<ValueId> suspects;
  for (int index = graph.values[value].producer; index >= 0; --index) {
    const Node& node = graph.nodes[index];
    for (const ValueId output : node.outputs) {
      if (!reaches[output]) continue;
      if (output != value && !node.op->is(op::Constant)) suspects.push_back(output);
      for (const ValueId input : node.inputs) {
        if (input != kAbsent && !agrees[input]) reaches[input] = true;
      }
    }
  }
  std::ranges::reverse(suspects);
  return suspects;
}

}  // namespace

double relative_error(const Tensor& actual, const Tensor& expected) {
  if (actual.kind() != expected.kind() || actual.dtype() != expected.dtype() ||
      actual.shape() != expected.shape()) {
    return kInfinity;
  }
  if (actual.kind() == Kind::None) return 0;
  if (actual.kind() != Kind::Tensor) {
    if (actual.items().size() != expected.items().size()) return kInfinity;
    double worst = 0;
    for (size_t i = 0; i < actual.items().size(); ++i) {
      worst = std::max(worst, relative_error(actual.items()[i], expected.items()[i]));
    }
    return worst;
  }
  if (identical(actual, expected)) return 0;
  if (!is_float(actual.dtype()) && !is_integer(actual.dtype())) return kInfinity;
  const double error = error_of_numbers(to_floats(actual), to_floats(expected));
  // Large integers may differ by less than a double can tell.
  return is_float(actual.dtype()) ? error : std::max(error, std::numeric_limits<double>::epsilon());
}

double default_tolerance(DType dtype) {
  if (!is_float(dtype)) return 0;
  if (dtype == DType::Float64) return 1e-9;
  if (dtype == DType::Float32) return 1e-4;
  return dtype == DType::Float16 ? 1e-2 : 1e-1;
}

Comparer::Comparer(const Model& model, NamedTensors feeds, SessionOptions options,
                   std::optional<double> tolerance)
    : model_(with_every_value_named(model)),
      feeds_(std::move(feeds)),
      options_(std::move(options)),
      tolerance_(tolerance) {}

std::vector<Comparison> Comparer::compare(const Strings& names) const {
  SessionOptions fast = options_;
  fast.outputs = names;
  const SessionOptions reference{.threads = fast.threads, .optimize = false, .outputs = names};
  const NamedTensors expected = Session(model_, reference).run(feeds_);
  std::vector<Comparison> comparisons;
  for (const auto& [name, actual] : Session(model_, fast).run(feeds_)) {
    const double tolerance = tolerance_.value_or(default_tolerance(actual.dtype()));
    comparisons.push_back({name, relative_error(actual, expected[name]), tolerance});
  }
  return comparisons;
}

// Bisects the values that the symptom is computed from. Each is asked for alone, as the only output
// of a session: so it exists, in the model's layout, while all that leads to it is fused as usual.
std::pair<const Node*, Comparison> Comparer::first_difference(Comparison symptom) const {
  const Graph& graph = graph_of(model_);
  ValueId culprit = graph.find(symptom.name);
  std::vector<bool> agrees(graph.values.size());
  while (true) {
    const std::vector<ValueId> suspects = suspects_of(graph, culprit, agrees);
    if (suspects.empty()) break;
    const ValueId probe = suspects[(suspects.size() - 1) / 2];
    const Comparison result = compare({graph.values[probe].name}).front();
    agrees[probe] = !result.differs();
    if (result.differs()) {
      culprit = probe;
      symptom = result;
    }
  }
  const int producer = graph.values[culprit].producer;
  return {producer == kNoNode ? nullptr : &graph.nodes[producer], symptom};
}

}  // namespace plait::cli
