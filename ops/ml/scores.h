// What the ops of ai.onnx.ml share: tables held in attributes, and the way from scores to labels.
#pragma once

#include <initializer_list>
#include <string_view>

#include "ops/op_kit.h"

namespace plait {

/// The first of these attributes that holds any elements, as a vector of int64, float64 or strings,
/// or of its own type if it is a tensor. The empty optional if there is none.
Tensor first_list(const Attributes& attrs, std::initializer_list<AttributeName> names);
/// The same, but one is needed.
Tensor required_list(const Attributes& attrs, std::initializer_list<AttributeName> names);
/// A list of numbers, from `name` or from `name`_as_tensor. Empty if neither is set.
Floats numbers_of(const Attributes& attrs, AttributeName name);
/// A classifier's labels.
Tensor class_labels(const Attributes& attrs);

/// A constant of the given shape and of the element type of `like`.
Value table(Builder& b, const Floats& numbers, Shape shape, const Value& like);
/// x as float64 if it is that, and otherwise as float32.
Value as_real(Builder& b, const Value& x);
/// Samples [N, F], from those or from a single sample [F].
Value as_rows(Builder& b, const Value& x);
/// The N of as_rows(), for the shape rule's input 0.
Dim row_count(const ShapeContext& c);

/// rows @ coefficients^T, where the list holds a row of coefficients for each of `targets`.
Value linear_scores(Builder& b, const Value& rows, const Floats& coefficients, int64_t targets);
/// Adds one number, or one for each column, or none.
Value add_offsets(Builder& b, const Value& scores, const Floats& offsets, std::string_view name);

/// In the order of TreeEnsemble's numbers for them.
enum class Transform { None, Softmax, Logistic, SoftmaxZero, Probit };
/// From the text attribute post_transform.
Transform transform_of(const Attributes& attrs);
Value apply_transform(Builder& b, const Value& scores, Transform transform);

/// The margin s [N, 1] of the second of two classes, as the scores [-s, s].
Value both_margins(Builder& b, const Value& margin);
/// The label of the first largest entry in each row.
Value best_labels(Builder& b, const Value& ranking, const Attributes& attrs);
/// The scores after post_transform, as float32.
Value final_scores(Builder& b, const Value& scores, const Attributes& attrs);

}  // namespace plait
