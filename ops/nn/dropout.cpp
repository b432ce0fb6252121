// Dropout. Its randomness is RandomUniformLike's, and its gradient shares the mask.
#include "ops/nn/families.h"
#include "ops/nn/formulas.h"
#include "ops/tensor/broadcasting.h"
#include "ops/tensor/indices.h"

namespace plait {
namespace {

enum Input { X, Ratio, TrainingMode };

void dropout_shape(ShapeContext& c) {
  if (c.has_input(Ratio)) require_one_element(c, Ratio, "ratio");
  if (c.has_input(TrainingMode)) require_one_element(c, TrainingMode, "training_mode");
  const auto known = [&](Input input) { return c.has_input(input) && c.knows_value(input); };
  if (known(Ratio) && known(TrainingMode) && c.ints(TrainingMode)[0]) {
    const double ratio = c.floats(Ratio)[0];
    require(0 <= ratio && ratio < 1, "ratio must lie in [0, 1), got {}", ratio);
  }
  same_shape(c);
  c.set_shape(1, c.shape(X));
}

Results decompose_dropout(Builder& b, const OpCall& c) {
  if (!c.input(TrainingMode) || known_scalar(c.input(TrainingMode)) == 0.0) {
    return {c.input(X), broadcast_like(b, scalar(b, 1, DType::Bool), c.input(X))};
  }
  const Value x = widen(b, c.input(X));
  const Value stated = c.input(Ratio) ? c.input(Ratio) : scalar(b, 0.5, x.dtype());
  const Value ratio =
      reshape_to(b, b.where(c.input(TrainingMode), as_type(b, stated, x.dtype()), 0), {});
  RandomUniformLikeOptions options;
  if (c.attrs.has(attr::seed)) options.seed = static_cast<double>(c.attrs[attr::seed]);
  const Value keep = b.greater_or_equal(b.random_uniform_like(x, options), ratio);
  return {as_type(b, b.where(keep, x * b.reciprocal(1 - ratio), 0), c.input(X).dtype()), keep};
}

}  // namespace

void register_dropout(OpRegistry& r) {
  r.define(op::Dropout).shape(dropout_shape).decompose(decompose_dropout).with(Trait::Random);
}

}  // namespace plait
