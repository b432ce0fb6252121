#include "checkers/finite_differences.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "autodiff/grad.h"
#include "autodiff/parameters.h"
#include "builder/replay.h"
#include "ir/convert.h"
#include "plait/gradients.h"
#include "plait/session.h"

namespace plait {
namespace {

// A tensor up to this size is moved one element at a time, and a larger one in random directions.
constexpr int64_t kMaxSingleElements = 32;
constexpr int kRandomDirections = 4;
// Steps are relative to each element's size, or to this if it is larger.
constexpr double kSmallestScale = 0.1;
constexpr double kStep = 1e-6;
// At a kink, the check is repeated this far away, with a step that is unlikely to cross another.
constexpr double kSidestep = 1e-4;
constexpr double kFineStep = 1e-8;
// The rounding error of a result, relative to its size.
constexpr double kRounding = 64 * std::numeric_limits<double>::epsilon();

// The function under test: sum(weights * of), where each variable has an offset added to it. Adding
// offsets treats inputs, weights and intermediates alike, and leaves symbolic shapes as they are.
struct Probe {
  Model model;
  Strings offsets;
  std::string weights, result, sum;
};

Probe make_probe(const Graph& graph, const std::string& of, const Strings& wrt) {
  Builder b;
  Replay replay(graph, b);
  replay.declare_inputs_and_weights();
  const auto input_like = [&](const std::string& name, const Value& like) {
    return b.reshape(b.input(name, DType::Float64, {Dim::unknown()}), b.shape(like),
                     {.allowzero = true});
  };
  Strings offsets;
  for (const std::string& name : wrt) offsets.push_back(unused_name(graph, "offset of " + name));
  const auto add_offsets = [&](int producer) {
    for (size_t i = 0; i < wrt.size(); ++i) {
      const ValueId id = graph.find(wrt[i]);
      if (graph.values[id].producer != producer) continue;
      replay.bind(id, b.add(replay[id], input_like(offsets[i], replay[id])));
    }
  };
  add_offsets(kNoNode);
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    replay.copy(graph.nodes[i]);
    add_offsets(i);
  }
  const std::string weights = unused_name(graph, "weights of " + of);
  const std::string result = unused_name(graph, "result");
  const std::string sum = unused_name(graph, "weighted sum");
  const Value y = replay[graph.find(of)];
  b.output(result, y);
  b.name(sum, b.reduce_sum(b.mul(y, input_like(weights, y))));
  return {b.build(), offsets, weights, result, sum};
}

class Checker {
 public:
  Checker(const Graph& graph, const NamedTensors& feeds, const std::string& of, const Strings& wrt,
          double tolerance)
      : probe_(make_probe(graph, of, wrt)),
        forward_(probe_.model, {.optimize = false}),
        backward_(grad(probe_.model, probe_.sum, probe_.offsets), {.optimize = false}),
        feeds_(feeds),
        tolerance_(tolerance) {
    Strings names = wrt;
    names.push_back(of);
    const NamedTensors values = reference_values(graph, feeds, names);
    for (size_t i = 0; i < wrt.size(); ++i) {
      Floats& scales = scales_.emplace_back(to_floats(values[wrt[i]]));
      for (double& x : scales) x = std::isfinite(x) ? std::max(std::abs(x), kSmallestScale) : 0;
      feeds_.set(probe_.offsets[i], Tensor(DType::Float64, {std::ssize(scales)}));
    }
    // Unequal weights, since the plain sum of a softmax or a normalisation is constant.
    for (const double y : values[of].values<double>()) {
      weights_.push_back(std::isfinite(y) ? random_factor() : 0);
    }
    require(weights_.empty() || std::ranges::count(weights_, 0) < std::ssize(weights_),
            "'{}' is not finite on these inputs", of);
    feeds_.set(probe_.weights, Tensor({std::ssize(weights_)}, weights_));
    at_start_ = backward_.run(feeds_);
  }

  double error_of(size_t variable) {
    const Comparison first = compare(variable, at_start_, kStep);
    if (first.error <= tolerance_ || !first.met_kink) return first.error;
    // Where several kinks meet, a right gradient need not lie between the one-sided slopes.
    const std::string& name = probe_.offsets[variable];
    const Tensor no_offset = feeds_[name];
    feeds_.set(name, moved(no_offset, random_direction(variable), kSidestep));
    const Comparison second = compare(variable, backward_.run(feeds_), kFineStep);
    feeds_.set(name, no_offset);
    return std::min(first.error, second.error);
  }

 private:
  struct Comparison {
    double error = 0;
    bool met_kink = false;
  };

  // Of either sign, with a size between 0.5 and 1.5.
  double random_factor() {
    const double uniform = static_cast<double>(random_() >> 11) * 0x1p-52 - 1;
    return uniform + std::copysign(0.5, uniform);
  }

  Floats random_direction(size_t variable) {
    Floats direction = scales_[variable];
    for (double& x : direction) x *= random_factor();
    return direction;
  }

  Floats single_element(size_t variable, int element) const {
    Floats direction(scales_[variable].size());
    direction[element] = scales_[variable][element];
    return direction;
  }

  static Tensor moved(const Tensor& offset, const Floats& direction, double step) {
    Tensor result = offset.clone();
    for (size_t i = 0; i < direction.size(); ++i) result.data<double>()[i] += step * direction[i];
    return result;
  }

  // The slope from the point whose result is `base` to one a step away, which may be negative.
  double slope(size_t variable, const Floats& direction, double step, const Tensor& base) const {
    NamedTensors feeds = feeds_;
    const std::string& name = probe_.offsets[variable];
    feeds.set(name, moved(feeds_[name], direction, step));
    const Tensor result = forward_.run(feeds)[probe_.result];
    require(result.shape() == base.shape(), "a small step changes the result's shape");
    double rise = 0;
    for (size_t i = 0; i < weights_.size(); ++i) {
      if (weights_[i] != 0)
        rise += weights_[i] * (result.data<double>()[i] - base.data<double>()[i]);
    }
    return rise / step;
  }

  double rounding_noise(const Tensor& result, double step) const {
    double norm = 0;
    for (size_t i = 0; i < weights_.size(); ++i) {
      if (weights_[i] != 0) norm = std::hypot(norm, result.data<double>()[i]);
    }
    return kRounding * norm / step;
  }

  // `at_point` holds the result and the gradients at the present offsets.
  Comparison compare(size_t variable, const NamedTensors& at_point, double step) {
    const Tensor& base = at_point[probe_.result];
    const Floats gradient = to_floats(at_point[gradient_name(probe_.offsets[variable])]);
    const double noise = rounding_noise(base, step);
    const bool one_by_one = std::ssize(gradient) <= kMaxSingleElements;
    const int directions = one_by_one ? std::ssize(gradient) : kRandomDirections;

    Comparison comparison;
    double difference = 0, size = 0;
    for (int i = 0; i < directions; ++i) {
      const Floats direction =
          one_by_one ? single_element(variable, i) : random_direction(variable);
      const double claimed =
          std::inner_product(direction.begin(), direction.end(), gradient.begin(), 0.0);
      const double right = slope(variable, direction, step, base);
      const double left = slope(variable, direction, -step, base);
      if (!std::isfinite(claimed + left + right)) return {std::numeric_limits<double>::infinity()};
      const double central = (left + right) / 2;
      double gap = std::abs(claimed - central);
      // At a kink, anything between the two slopes is right.
      const double bend = std::abs(right - left) / 2;
      const double negligible = tolerance_ * std::abs(central) + noise;
      if (bend > negligible) {
        comparison.met_kink = true;
        gap = std::max(gap - bend, 0.0);
      } else if (gap > negligible) {
        // At a jump such as Sign's, the two slopes are equal, but depend on the step.
        const double farther = slope(variable, direction, 2 * step, base);
        comparison.met_kink |= std::abs(farther - right) > std::abs(right) / 4 + noise;
      }
      difference = std::hypot(difference, gap);
      size = std::hypot(size,
                        std::max(std::abs(claimed), std::abs(central) - bend) + noise / tolerance_);
    }
    comparison.error = difference == 0 ? 0 : difference / size;
    return comparison;
  }

  Probe probe_;
  Session forward_, backward_;
  NamedTensors feeds_, at_start_;
  double tolerance_;
  /// For each variable, the size of a unit step in each element.
  std::vector<Floats> scales_;
  Floats weights_;
  std::mt19937_64 random_;
};

}  // namespace

NamedTensors reference_values(const Graph& graph, const NamedTensors& feeds, Strings names) {
  std::ranges::sort(names);
  names.erase(std::ranges::unique(names).begin(), names.end());
  const Model model = model_of(Graph(graph));
  return Session(model, {.optimize = false, .outputs = names}).run(feeds);
}

Floats finite_difference_errors(const Graph& graph, const NamedTensors& feeds,
                                const std::string& of, const Strings& wrt, double tolerance) {
  Checker checker(graph, feeds, of, wrt, tolerance);
  Floats errors;
  for (size_t i = 0; i < wrt.size(); ++i) errors.push_back(checker.error_of(i));
  return errors;
}

}  // namespace plait
