// Undoing constant folding: from a stored tensor back to the parameter that it was computed from.
#pragma once

#include <functional>
#include <optional>

#include "plait/builder.h"

namespace plait {

/// Adds the nodes that compute a folded tensor from its parameter.
using Fold = std::function<Value(Builder&, const Value&)>;

struct Unfolded {
  Tensor parameter;
  Fold fold;
  /// False if the parameter may have had more elements, or others, or another order.
  bool is_whole = true;
};

/// `functions` are PyTorch's names of what was applied. The last is the last, but the order of the
/// others and all their arguments are unknown. Nothing if they cannot be undone.
std::optional<Unfolded> unfold(const Tensor& folded, const Strings& functions);

/// Nothing unless `folded` is made of the elements of `parameter`.
std::optional<Fold> fold_between(const Tensor& parameter, const Tensor& folded);

/// Whether the PyTorch function only copies or rearranges elements.
bool only_moves(std::string_view function);
/// Whether all elements have the same bits.
bool is_uniform(const Tensor& tensor);
Tensor transposed(const Tensor& matrix);
/// The tensor with `function` applied to each element.
Tensor mapped(const Tensor& tensor, const std::function<double(double)>& function);
/// Cuts a tensor into `count` equal blocks, and joins the chosen ones under a new shape.
Tensor blocks_of(const Tensor& tensor, int64_t count, const Ints& chosen, Shape shape);
/// The same as nodes.
Value blocks_of(Builder& b, const Value& x, int64_t count, const Ints& chosen, const Shape& shape);

}  // namespace plait
