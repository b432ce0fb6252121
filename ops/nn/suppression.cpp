// NonMaxSuppression.
#include <algorithm>
#include <cmath>

#include "ops/nn/families.h"
#include "ops/nn/formulas.h"

namespace plait {
namespace {

enum Input { Boxes, Scores, MostPerClass, OverlapLimit, ScoreLimit };

void suppression_shape(ShapeContext& c) {
  c.set_shape(0, {Dim::unknown(), 3});
  const Dims& scores = shape_of_rank(c, Scores, "scores", 3);
  require_shape(c, Boxes, "boxes", {scores[0], scores[2], 4});
}

// In float32, as overlaps that just meet the threshold are then judged as elsewhere.
struct Box {
  std::array<float, 2> low;
  std::array<float, 2> high;

  Box(const float* numbers, bool centre_and_size) {
    for (int axis = 0; axis < 2; ++axis) {
      const float first = numbers[axis];
      const float second = numbers[axis + 2];
      low[axis] = centre_and_size ? first - second / 2 : std::min(first, second);
      high[axis] = centre_and_size ? first + second / 2 : std::max(first, second);
    }
  }
  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
};

float intersection_over_union(const Box& a, const Box& b) {
  float shared = 1;
  for (int axis = 0; axis < 2; ++axis) {
    const float length = std::min(a.high[axis], b.high[axis]) - std::max(a.low[axis], b.low[axis]);
    if (length <= 0) return 0;
    shared *= length;
  }
  return shared / (a.area() + b.area() - shared);
}

struct Limits {
  int64_t most;
  float overlap;
  std::optional<double> score;
};

// Best first, and of equal scores the earlier box.
Ints select_boxes(const std::vector<Box>& boxes, const double* scores, const Limits& limits) {
  Ints candidates;
  for (int64_t i = 0; i < std::ssize(boxes); ++i) {
    if (limits.score ? scores[i] > *limits.score : !std::isnan(scores[i])) candidates.push_back(i);
  }
  std::ranges::stable_sort(candidates, [&](int64_t i, int64_t j) { return scores[i] > scores[j]; });
  Ints selected;
  for (const int64_t candidate : candidates) {
    if (std::ssize(selected) >= limits.most) break;
    const auto suppresses = [&](int64_t better) {
      return intersection_over_union(boxes[better], boxes[candidate]) > limits.overlap;
    };
    if (std::ranges::none_of(selected, suppresses)) selected.push_back(candidate);
  }
  return selected;
}

Limits limits_of(const KernelContext& c) {
  const auto given = [&](Input input) { return c.has_input(input) && c.input(input).size() > 0; };
  const double overlap = given(OverlapLimit) ? c.floats(OverlapLimit)[0] : 0;
  require(0 <= overlap && overlap <= 1, "iou_threshold must lie in [0, 1], got {}", overlap);
  return {.most = given(MostPerClass) ? c.ints(MostPerClass)[0] : 0,
          .overlap = static_cast<float>(overlap),
          .score = given(ScoreLimit) ? std::optional(c.floats(ScoreLimit)[0]) : std::nullopt};
}

void suppression_kernel(KernelContext& c) {
  const Limits limits = limits_of(c);
  const Tensor numbers = c.input(Boxes).astype(DType::Float32);
  const Floats scores = c.floats(Scores);
  const int64_t batch = scores.empty() ? 0 : numbers.dim(0);
  const int64_t classes = c.input(Scores).dim(1);
  const int64_t count = numbers.dim(1);
  const bool centre_and_size = c.attrs()[attr::center_point_box];

  Ints rows;
  for (int64_t sample = 0; sample < batch; ++sample) {
    std::vector<Box> boxes;
    for (int64_t i = 0; i < count; ++i) {
      boxes.emplace_back(numbers.data<float>() + (sample * count + i) * 4, centre_and_size);
    }
    for (int64_t label = 0; label < classes; ++label) {
      const double* class_scores = &scores[(sample * classes + label) * count];
      for (const int64_t box : select_boxes(boxes, class_scores, limits)) {
        rows.insert(rows.end(), {sample, label, box});
      }
    }
  }
  c.set_output(0, Tensor({std::ssize(rows) / 3, 3}, rows));
}

}  // namespace

void register_suppression(OpRegistry& r) {
  r.define(op::NonMaxSuppression)
      .shape(suppression_shape)
      .kernel(suppression_kernel)
      .with(Trait::MakesOutputs)
      .no_gradient("it gives only indices");
}

}  // namespace plait
