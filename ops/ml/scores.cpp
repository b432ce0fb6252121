#include "ops/ml/scores.h"

#include <numbers>

#include "ops/nn/formulas.h"

namespace plait {
namespace {

Tensor as_vector(const Attribute& attribute) {
  const auto vector_of = []<class T>(const T& held) -> Tensor {
    if constexpr (std::is_same_v<T, Tensor>) {
      return held.reshaped({held.size()});
    } else if constexpr (std::is_same_v<T, Ints> || std::is_same_v<T, Floats> ||
                         std::is_same_v<T, Strings>) {
      return Tensor({std::ssize(held)}, held);
    } else {
      return {};
    }
  };
  return std::visit(vector_of, data_of(attribute));
}

// A softmax in which a score of zero stands for "no score", and stays zero.
Value softmax_of_nonzero(Builder& b, const Value& scores) {
  const Value has_score = b.greater(b.abs(scores), 1e-7);
  const Value shifted = scores - b.stop_gradient(b.reduce_max(scores, {-1}));
  const Value weights = b.where(has_score, b.exp(shifted), 0);
  const Value total = b.reduce_sum(weights, {-1});
  return weights / b.where(b.equal(total, 0), 1, total);
}

// sqrt(2) erfinv(2p - 1), by Winitzki's approximation of erfinv. It is good to only 2e-3, but it is
// what ONNX's reference and other runtimes give.
Value probit(Builder& b, const Value& p) {
  constexpr double kA = 0.147;
  const Value x = 2 * p - 1;
  const Value log = b.log((1 - x) * (1 + x));
  const Value middle = 2 / (std::numbers::pi * kA) + log / 2;
  return std::numbers::sqrt2 * b.sign(x) * b.sqrt(b.sqrt(middle * middle - log / kA) - middle);
}

}  // namespace

Tensor first_list(const Attributes& attrs, std::initializer_list<AttributeName> names) {
  for (const AttributeName name : names) {
    const Attribute* attribute = attrs.find(name);
    if (!attribute) continue;
    Tensor list = as_vector(*attribute);
    if (list.size() > 0) return list;
  }
  return {};
}

Tensor required_list(const Attributes& attrs, std::initializer_list<AttributeName> names) {
  Tensor list = first_list(attrs, names);
  require(list.size() > 0, "needs one of the attributes {}", names);
  return list;
}

Floats numbers_of(const Attributes& attrs, AttributeName name) {
  const std::string as_tensor = message("{}_as_tensor", name);
  const Tensor list = first_list(attrs, {AttributeName(as_tensor.c_str()), name});
  return list.size() > 0 ? to_floats(list) : Floats{};
}

Tensor class_labels(const Attributes& attrs) {
  Tensor labels = first_list(
      attrs, {attr::classlabels_strings, attr::classlabels_int64s, attr::classlabels_ints});
  require(labels.size() > 0, "needs class labels");
  return labels;
}

Value table(Builder& b, const Floats& numbers, Shape shape, const Value& like) {
  return b.constant(Tensor(std::move(shape), numbers).astype(like.dtype()));
}

Value as_real(Builder& b, const Value& x) {
  return x.dtype() == DType::Float64 ? x : as_type(b, x, DType::Float32);
}

Value as_rows(Builder& b, const Value& x) {
  if (!x.type().shape) return b.flatten(x, {.axis = -1});
  require(x.rank() == 1 || x.rank() == 2, "needs samples [N, F] or [F], got {}", x.type());
  return x.rank() == 1 ? b.unsqueeze(x, {0}) : x;
}

Dim row_count(const ShapeContext& c) {
  require(c.rank(0) == 1 || c.rank(0) == 2, "needs samples [N, F] or [F], got {}", c.shape(0));
  return c.rank(0) == 1 ? Dim(1) : c.shape(0)[0];
}

Value linear_scores(Builder& b, const Value& rows, const Floats& coefficients, int64_t targets) {
  const int64_t count = std::ssize(coefficients);
  require(targets > 0 && count > 0 && count % targets == 0,
          "{} coefficients do not make {} rows of equal length", count, targets);
  const int64_t features = count / targets;
  require(may_equal(rows.dim(1), features), "needs {} features, got {}", features, rows.type());
  return b.matmul(rows, b.transpose(table(b, coefficients, {targets, features}, rows)));
}

Value add_offsets(Builder& b, const Value& scores, const Floats& offsets, std::string_view name) {
  if (offsets.empty()) return scores;
  require(offsets.size() == 1 || may_equal(scores.dim(-1), offsets.size()),
          "{} needs 1 or {} numbers, got {}", name, scores.dim(-1), offsets.size());
  return scores + table(b, offsets, {std::ssize(offsets)}, scores);
}

Transform transform_of(const Attributes& attrs) {
  return static_cast<Transform>(choice(attrs, attr::post_transform,
                                       {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"}));
}

Value apply_transform(Builder& b, const Value& scores, Transform transform) {
  switch (transform) {
    case Transform::Softmax:
      return b.softmax(scores);
    case Transform::Logistic:
      return b.sigmoid(scores);
    case Transform::SoftmaxZero:
      return softmax_of_nonzero(b, scores);
    case Transform::Probit:
      return probit(b, scores);
    default:
      return scores;
  }
}

Value both_margins(Builder& b, const Value& margin) {
  return b.concat({-margin, margin}, 1);
}

Value best_labels(Builder& b, const Value& ranking, const Attributes& attrs) {
  const Tensor labels = class_labels(attrs);
  require(may_equal(ranking.dim(1), labels.size()), "has {} labels, but scores for {} classes",
          labels.size(), ranking.dim(1));
  return b.gather(labels, b.argmax(ranking, {.axis = 1, .keepdims = false}));
}

Value final_scores(Builder& b, const Value& scores, const Attributes& attrs) {
  return as_type(b, apply_transform(b, scores, transform_of(attrs)), DType::Float32);
}

}  // namespace plait
