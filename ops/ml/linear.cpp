// The linear models of ai.onnx.ml.
#include "ops/ml/families.h"
#include "ops/ml/scores.h"

namespace plait {
namespace {

Value affine_scores(Builder& b, const OpCall& c, int64_t targets) {
  const Value rows = as_real(b, as_rows(b, c.input(0)));
  const Value products = linear_scores(b, rows, numbers_of(c.attrs, attr::coefficients), targets);
  return add_offsets(b, products, numbers_of(c.attrs, attr::intercepts), "intercepts");
}

Results linear_regressor(Builder& b, const OpCall& c) {
  return final_scores(b, affine_scores(b, c, c.attrs[attr::targets]), c.attrs);
}

// Two classes may share one row of coefficients, which then gives the margin of the second.
Results linear_classifier(Builder& b, const OpCall& c) {
  const int64_t classes = class_labels(c.attrs).size();
  const bool one_row = classes == 2 && numbers_of(c.attrs, attr::intercepts).size() == 1;
  const Value scores =
      one_row ? both_margins(b, affine_scores(b, c, 1)) : affine_scores(b, c, classes);
  return {best_labels(b, scores, c.attrs), final_scores(b, scores, c.attrs)};
}

}  // namespace

void register_ml_linear_ops(OpRegistry& r) {
  r.define(op::ml::LinearClassifier).decompose(linear_classifier);
  r.define(op::ml::LinearRegressor).decompose(linear_regressor);
}

}  // namespace plait
