// The ops of ai.onnx.ml that prepare numeric features.
#include <cmath>

#include "ops/ml/families.h"
#include "ops/ml/scores.h"
#include "ops/nn/formulas.h"

namespace plait {
namespace {

Results array_feature_extractor(Builder& b, const OpCall& c) {
  const Value x = c.input(0).rank() == 1 ? as_rows(b, c.input(0)) : c.input(0);
  return b.gather(x, b.reshape(c.input(1), {-1}), {.axis = -1});
}

Results binarizer(Builder& b, const OpCall& c) {
  const Value x = c.input(0);
  const Value real = is_float(x.dtype()) ? x : b.cast(x, DType::Float64);
  return b.cast(b.greater(real, c.attrs[attr::threshold]), x.dtype());
}

// Each input is cut, or padded with zeros, to its stated width.
Results feature_vectorizer(Builder& b, const OpCall& c) {
  const Ints widths = c.attrs.ints_or(attr::inputdimensions, {});
  require(!c.inputs.empty() && widths.size() == c.inputs.size(),
          "inputdimensions needs a width for each of {} inputs, got {}", c.inputs.size(), widths);
  std::vector<Value> columns;
  for (size_t i = 0; i < widths.size(); ++i) {
    require(widths[i] >= 0, "inputdimensions cannot be negative, got {}", widths);
    const Value x = as_type(b, c.input(i), DType::Float32);
    const Value rows = b.flatten(x, {.axis = x.rank() > 1 ? 1 : 0});
    const Value kept = b.slice(rows, {0}, {widths[i]}, {1});
    columns.push_back(b.pad(kept, {0, 0, 0, Dim(widths[i]) - kept.dim(1)}));
  }
  return b.concat(columns, 1);
}

// One number, or one for each feature.
Value per_feature(Builder& b, const Tensor& numbers, const Value& x, std::string_view name) {
  if (numbers.size() == 1) return b.constant(numbers.astype(x.dtype()).reshaped({}));
  require(may_equal(x.dim(-1), numbers.size()), "{} needs 1 or {} numbers, got {}", name, x.dim(-1),
          numbers.size());
  return b.constant(numbers.astype(x.dtype()));
}

Results imputer(Builder& b, const OpCall& c) {
  const Value x = c.input(0);
  if (is_integer(x.dtype())) {
    const Value fill =
        per_feature(b, required_list(c.attrs, {attr::imputed_value_int64s}), x, "imputing");
    const Value wide = as_type(b, x, DType::Int64);
    return b.where(b.equal(wide, c.attrs[attr::replaced_value_int64]), fill, x);
  }
  const Value fill =
      per_feature(b, required_list(c.attrs, {attr::imputed_value_floats}), x, "imputing");
  const double missing = c.attrs[attr::replaced_value_float];
  return b.where(std::isnan(missing) ? b.is_nan(x) : b.equal(x, missing), fill, x);
}

// A sample whose norm is zero stays as it is.
Results normalizer(Builder& b, const OpCall& c) {
  const Value x = as_real(b, c.input(0));
  constexpr OpHandle reductions[] = {op::ReduceMax, op::ReduceL1, op::ReduceL2};
  const Value norm =
      b.op(reductions[choice(c.attrs, attr::norm, {"MAX", "L1", "L2"})], {x, Ints{-1}});
  return as_type(b, x / b.where(b.equal(norm, 0), 1, norm), DType::Float32);
}

Results scaler(Builder& b, const OpCall& c) {
  Value y = as_real(b, c.input(0));
  const Tensor offset = first_list(c.attrs, {attr::offset});
  const Tensor scale = first_list(c.attrs, {attr::scale});
  if (offset.size() > 0) y = y - per_feature(b, offset, y, "offset");
  if (scale.size() > 0) y = y * per_feature(b, scale, y, "scale");
  return as_type(b, y, DType::Float32);
}

}  // namespace

void register_ml_feature_ops(OpRegistry& r) {
  r.define(op::ml::ArrayFeatureExtractor).decompose(array_feature_extractor);
  r.define(op::ml::Binarizer).decompose(binarizer).no_gradient("it is a step");
  r.define(op::ml::FeatureVectorizer).decompose(feature_vectorizer);
  r.define(op::ml::Imputer).decompose(imputer);
  r.define(op::ml::Normalizer).decompose(normalizer);
  r.define(op::ml::Scaler).decompose(scaler);
}

}  // namespace plait
