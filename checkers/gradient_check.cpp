#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "autodiff/grad.h"
#include "autodiff/parameters.h"
#include "builder/replay.h"
#include "checkers/faulty_node.h"
#include "checkers/finite_differences.h"
#include "checkers/float64.h"
#include "ir/convert.h"
#include "plait/gradients.h"
#include "plait/session.h"
#include "runtime/session/feeds.h"
#include "training/keyed_randomness.h"

namespace plait {
namespace {

constexpr double kDifferencesTolerance = 1e-5;
constexpr double kReferenceTolerance = 1e-3;
// A gradient that is zero in theory, like that of the bias of attention's keys, is rounding noise
// on both sides. So none counts as smaller than this share of the largest.
constexpr double kNoiseFloor = 1e-3;

double root_mean_square(const Floats& values) {
  double sum = 0;
  for (const double value : values) sum += value * value;
  return values.empty() ? 0 : std::sqrt(sum / static_cast<double>(values.size()));
}

// The gradients as a user gets them, in the model's own types and on the fast kernels.
Floats reference_errors(const Model& model, const NamedTensors& feeds, const std::string& of,
                        const Strings& wrt, const NamedTensors& reference) {
  const NamedTensors results = Session(grad(model, of, wrt)).run(feeds);
  Floats differences, sizes;
  for (const std::string& name : wrt) {
    const Tensor& gradient = results[gradient_name(name)];
    const Tensor* expected = reference.find(name);
    if (!expected) expected = reference.find(gradient_name(name));
    require(expected != nullptr, "the reference has no gradient for '{}'", name);
    require(expected->kind() == Kind::Tensor && expected->shape() == gradient.shape(),
            "the gradient for '{}' is {}, but the reference's is {}", name, gradient, *expected);
    Floats difference = to_floats(gradient);
    const Floats wanted = to_floats(*expected);
    sizes.push_back(std::max(root_mean_square(difference), root_mean_square(wanted)));
    for (size_t i = 0; i < wanted.size(); ++i) difference[i] -= wanted[i];
    differences.push_back(root_mean_square(difference));
  }
  double floor = std::numeric_limits<double>::min();
  for (const double size : sizes) {
    if (std::isfinite(size)) floor = std::max(floor, kNoiseFloor * size);
  }
  for (size_t i = 0; i < wrt.size(); ++i) differences[i] /= std::max(sizes[i], floor);
  return differences;
}

// What finite differences need: float64 throughout, and the same random numbers in every run.
struct SmoothProblem {
  SmoothProblem(const Graph& model, const NamedTensors& model_feeds, Strings names) {
    Graph kept = separate_symbols(model);
    kept.outputs.clear();
    for (const std::string& name : names) kept.outputs.push_back({name, kept.find(name)});
    graph = with_keyed_randomness(in_float64(kept), unused_name(kept, "random key"));
    for (const auto& [name, tensor] : model_feeds) feeds.set(name, in_float64(tensor));
  }

  Graph graph;
  NamedTensors feeds;
};

}  // namespace

bool GradientReport::passed() const {
  return std::ranges::all_of(errors, [&](const auto& entry) { return entry.second <= tolerance; });
}

std::string to_string(const GradientReport& report) {
  size_t width = 0;
  for (const auto& [name, error] : report.errors) width = std::max(width, name.size());
  std::string text =
      fmt::format("the gradients {} a relative error of {:g}",
                  report.passed() ? "agree to" : "differ by more than", report.tolerance);
  for (const auto& [name, error] : report.errors) {
    text += fmt::format("\n  {:<{}}  {:8.1e}{}", name, width, error,
                        error <= report.tolerance ? "" : "  WRONG");
  }
  if (report.passed()) return text;
  if (report.faulty_node.empty()) return text + "\nno node is wrong when it is checked on its own";
  return text + "\nat fault: " + report.faulty_node;
}

GradientReport check_gradients(const Model& model, const NamedTensors& feeds, const std::string& of,
                               const Strings& wrt, const GradientCheckOptions& options) {
  const Strings names = variables_of(graph_of(model), of, wrt);
  for (const std::string& name : names) {
    const Fact& fact = graph_of(model).fact(graph_of(model).find(name));
    require(fact.is_tensor(), "only tensors can be checked, but '{}' is {}", name, Type(fact));
  }
  const FeedChecker checker(model.inputs(), graph_of(model).symbols_are_hints);
  checker.check(checker.by_position(feeds));
  const auto* function = std::get_if<GradientCheckOptions::Reference>(&options.reference);
  const auto* arrays = std::get_if<NamedTensors>(&options.reference);
  GradientReport report;
  report.tolerance =
      options.tolerance.value_or(function || arrays ? kReferenceTolerance : kDifferencesTolerance);
  require(report.tolerance > 0, "the tolerance must be positive, got {}", report.tolerance);

  Strings needed = names;
  needed.push_back(of);
  std::optional<SmoothProblem> smooth;
  Floats errors;
  if (function || arrays) {
    errors = reference_errors(model, feeds, of, names, arrays ? *arrays : (*function)(feeds));
  } else {
    smooth.emplace(graph_of(model), feeds, needed);
    errors = finite_difference_errors(smooth->graph, smooth->feeds, of, names, report.tolerance);
  }

  Strings wrong;
  for (size_t i = 0; i < names.size(); ++i) {
    report.errors.emplace_back(names[i], errors[i]);
    if (!(errors[i] <= report.tolerance)) wrong.push_back(names[i]);
  }
  if (wrong.empty()) return report;
  if (!smooth) smooth.emplace(graph_of(model), feeds, needed);
  report.faulty_node = find_faulty_node(smooth->graph, smooth->feeds, of, wrong, report.tolerance);
  if (options.raises) throw Error(to_string(report));
  return report;
}

}  // namespace plait
