// The support vector machines of ai.onnx.ml. They compute in float64, since both the distances and
// the sums over support vectors cancel heavily.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "builder/scope.h"
#include "ops/ml/families.h"
#include "ops/ml/scores.h"
#include "ops/nn/formulas.h"

namespace plait {
namespace {

// The kernel function of each sample with each of `count` vectors: [N, count].
Value similarities(Builder& b, const OpCall& c, const Floats& vectors, int64_t count) {
  enum { Linear, Polynomial, RadialBasis, Sigmoid };
  const int kind = choice(c.attrs, attr::kernel_type, {"LINEAR", "POLY", "RBF", "SIGMOID"});
  Floats parameters = numbers_of(c.attrs, attr::kernel_params);
  parameters.resize(3);
  const double gamma = parameters[0], offset = parameters[1], degree = parameters[2];

  const Value rows = as_type(b, as_rows(b, c.input(0)), DType::Float64);
  const Value dots = linear_scores(b, rows, vectors, count);
  if (kind == Linear) return dots;
  if (kind == Polynomial) return b.pow(gamma * dots + offset, degree);
  if (kind == Sigmoid) return b.tanh(gamma * dots + offset);
  const Value supports = table(b, vectors, {count, std::ssize(vectors) / count}, rows);
  const Value squared_distances = b.reduce_sum_square(rows, {1}) - 2 * dots +
                                  b.reduce_sum_square(supports, {1}, {.keepdims = false});
  return b.exp(-gamma * squared_distances);
}

// Without support vectors, the coefficients are those of a linear model.
Value primal_scores(Builder& b, const OpCall& c, int64_t targets) {
  const Value rows = as_type(b, as_rows(b, c.input(0)), DType::Float64);
  return linear_scores(b, rows, numbers_of(c.attrs, attr::coefficients), targets);
}

Results svm_regressor(Builder& b, const OpCall& c) {
  const int64_t count = c.attrs[attr::n_supports];
  Value y = count == 0 ? primal_scores(b, c, 1)
                       : similarities(b, c, numbers_of(c.attrs, attr::support_vectors), count);
  if (count != 0) y = linear_scores(b, y, numbers_of(c.attrs, attr::coefficients), 1);
  y = add_offsets(b, y, numbers_of(c.attrs, attr::rho), "rho");
  if (c.attrs[attr::one_class]) y = b.where(b.greater(y, 0), 1.0, -1.0);
  return final_scores(b, y, c.attrs);
}

// Classes meet in pairs (i, j) with i < j, listed row by row. Tables of [classes, classes - 1] have
// an entry for each class against each other class, in order.
int64_t against(int64_t i, int64_t j, int64_t classes) {
  return i * (classes - 1) + (j > i ? j - 1 : j);
}

// The decision value of each pair, which is positive if i wins.
Value pair_decisions(Builder& b, const OpCall& c, const Ints& counts) {
  const int64_t classes = std::ssize(counts);
  const Floats coefficients = numbers_of(c.attrs, attr::coefficients);
  const auto is_sane = [&](int64_t n) { return n >= 0 && n <= std::ssize(coefficients); };
  require(classes > 1 && std::ranges::all_of(counts, is_sane), "vectors_per_class cannot be {}",
          counts);
  const int64_t total = std::accumulate(counts.begin(), counts.end(), int64_t{0});
  require(std::ssize(coefficients) == total * (classes - 1), "needs {} coefficients, got {}",
          total * (classes - 1), coefficients.size());
  require(std::ssize(numbers_of(c.attrs, attr::rho)) == classes * (classes - 1) / 2,
          "rho needs a number for each pair of {} classes", classes);

  const Value kernels = similarities(b, c, numbers_of(c.attrs, attr::support_vectors), total);
  const Value weights = b.transpose(table(b, coefficients, {classes - 1, total}, kernels));
  const Results kernels_by_class = b.split(kernels, counts, {.axis = 1});
  const Results weights_by_class = b.split(weights, counts, {.axis = 0});
  std::vector<Value> sums;
  Ints first, second;
  for (int64_t i = 0; i < classes; ++i) {
    sums.push_back(b.matmul(kernels_by_class[i], weights_by_class[i]));
    for (int64_t j = i + 1; j < classes; ++j) {
      first.push_back(against(i, j, classes));
      second.push_back(against(j, i, classes));
    }
  }
  const Value all = b.concat(sums, 1);
  const Value decisions = b.gather(all, first, {.axis = 1}) + b.gather(all, second, {.axis = 1});
  return add_offsets(b, decisions, numbers_of(c.attrs, attr::rho), "rho");
}

// From the share of i in each pair to [N, classes, classes - 1], each class's share against
// another.
Value shares_by_class(Builder& b, const Value& shares, int64_t classes) {
  const int64_t pairs = classes * (classes - 1) / 2;
  Ints sources(2 * pairs);
  for (int64_t i = 0, pair = 0; i < classes; ++i) {
    for (int64_t j = i + 1; j < classes; ++j, ++pair) {
      sources[against(i, j, classes)] = pair;
      sources[against(j, i, classes)] = pairs + pair;
    }
  }
  return b.gather(b.concat({shares, 1 - shares}, 1), Tensor({classes, classes - 1}, sources),
                  {.axis = 1});
}

// Wu, Lin and Weng's second method: the distribution p that minimises p' Q p, where Q is made from
// the pairwise probabilities r. It stops as early as LIBSVM does, on which the models were fitted.
void couple(const double* r, int64_t classes, Floats& q, std::span<double> p) {
  for (int64_t i = 0; i < classes; ++i) {
    q[i * classes + i] = 0;
    for (int64_t j = 0; j < classes; ++j) {
      if (j == i) continue;
      const double loses = r[against(j, i, classes)];
      q[i * classes + i] += loses * loses;
      q[i * classes + j] = -loses * r[against(i, j, classes)];
    }
  }
  const auto q_times_p = [&](int64_t i) {
    return std::inner_product(p.begin(), p.end(), &q[i * classes], 0.0);
  };
  std::ranges::fill(p, 1.0 / static_cast<double>(classes));
  const double tolerance = 0.005 / static_cast<double>(classes);
  for (int64_t sweep = 0; sweep < std::max<int64_t>(100, classes); ++sweep) {
    double objective = 0;
    for (int64_t i = 0; i < classes; ++i) objective += p[i] * q_times_p(i);
    double worst = 0;
    for (int64_t i = 0; i < classes; ++i)
      worst = std::max(worst, std::abs(q_times_p(i) - objective));
    if (worst < tolerance) return;
    for (int64_t i = 0; i < classes; ++i) {
      const double slope = q_times_p(i), curvature = q[i * classes + i];
      const double step = (objective - slope) / curvature;
      objective = (objective + step * (step * curvature + 2 * slope)) / ((1 + step) * (1 + step));
      p[i] += step;
      for (double& probability : p) probability /= 1 + step;
    }
  }
}

void couple_pairs_kernel(KernelContext& c) {
  const int64_t classes = c.output().dim(1);
  Floats q(classes * classes);
  for (int64_t row = 0; row < c.output().dim(0); ++row) {
    couple(c.input(0).data<double>() + row * classes * (classes - 1), classes, q,
           std::span(c.output().data<double>() + row * classes, classes));
  }
}

// Platt's sigmoid makes each decision a probability; coupling makes them one distribution.
Value class_probabilities(Builder& b, const OpCall& c, const Value& decisions, int64_t classes) {
  static const Op couple_pairs =
      Op(op::CouplePairs)
          .shape([](ShapeContext& s) { s.set_shape(0, {s.shape(0)[0], s.shape(0)[1]}); })
          .kernel(couple_pairs_kernel);
  const Floats slopes = numbers_of(c.attrs, attr::prob_a);
  require(may_equal(decisions.dim(1), slopes.size()), "prob_a needs {} numbers, got {}",
          decisions.dim(1), slopes.size());
  const Value scaled = decisions * table(b, slopes, {std::ssize(slopes)}, decisions);
  const Value logits = -add_offsets(b, scaled, numbers_of(c.attrs, attr::prob_b), "prob_b");
  const Value shares = b.clip(b.sigmoid(logits), 1e-7, 1 - 1e-7);
  return Scope::of(b).add(couple_pairs, {shares_by_class(b, shares, classes)});
}

Results svm_classifier(Builder& b, const OpCall& c) {
  const int64_t classes = class_labels(c.attrs).size();
  const Ints counts = c.attrs.ints_or(attr::vectors_per_class, {});
  if (std::ranges::count(counts, 0) == std::ssize(counts)) {
    const Value scores =
        add_offsets(b, primal_scores(b, c, classes), numbers_of(c.attrs, attr::rho), "rho");
    return {best_labels(b, scores, c.attrs), final_scores(b, scores, c.attrs)};
  }
  require(std::ssize(counts) == classes, "vectors_per_class needs {} counts, got {}", classes,
          counts);
  const Value decisions = pair_decisions(b, c, counts);
  const Value wins = b.cast(b.greater(decisions, 0), DType::Int64);
  const Value votes = b.reduce_sum(shares_by_class(b, wins, classes), {2}, {.keepdims = false});
  Value scores = classes == 2 ? both_margins(b, decisions) : decisions;
  if (!numbers_of(c.attrs, attr::prob_a).empty())
    scores = class_probabilities(b, c, decisions, classes);
  return {best_labels(b, votes, c.attrs), final_scores(b, scores, c.attrs)};
}

}  // namespace

void register_ml_svm_ops(OpRegistry& r) {
  r.define(op::ml::SVMClassifier).decompose(svm_classifier);
  r.define(op::ml::SVMRegressor).decompose(svm_regressor);
}

}  // namespace plait
