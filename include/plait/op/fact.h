#pragma once

#include <optional>

#include "plait/type.h"

namespace plait {

/// All that is known of a value before a run: its type, and perhaps its contents.
struct Fact : Type {
  Fact() = default;
  PLAIT_DESTROYED_OUT_OF_LINE(Fact);
  Fact(Type type) : Type(std::move(type)) {}
  Fact(DType dtype, Dims shape) : Type{dtype, std::move(shape)} {}

  /// The whole value: a weight, a constant, or a small tensor computed from such.
  std::optional<Tensor> value;
  /// For a small integer or boolean tensor of static shape whose value is not known, each element
  /// as an expression. This is how Shape, Gather, Concat and Reshape chains are seen through.
  std::optional<Dims> elements;

  bool is_tensor() const { return kind == Kind::Tensor && !optional; }
  /// A tensor whose every dimension is a number.
  bool has_static_shape() const;
  /// The elements of a small integer or boolean tensor, from `value` or `elements`, with
  /// Dim::unknown() for those that are not known. Empty for any other value.
  std::optional<Dims> symbolic_elements() const;
};

}  // namespace plait
