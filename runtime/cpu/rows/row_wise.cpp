#include "runtime/cpu/rows/row_wise.h"

#include <algorithm>

#include "builder/replay.h"
#include "builder/scope.h"
#include "ir/axes.h"
#include "patterns/fusion/epilogue.h"
#include "patterns/matching.h"
#include "runtime/cpu/attention/kernels.h"

namespace plait::cpu {
namespace {

Ints no_axes(const NodeRef& node) {
  return Ints(node.input_count(), kNoAxis);
}

Ints first_input_only(const NodeRef& node, int64_t axis) {
  Ints axes = no_axes(node);
  axes[0] = axis;
  return axes;
}

Ints broadcast_axes(const NodeRef& node, int64_t axis) {
  Ints axes = no_axes(node);
  for (int i = 0; i < node.input_count(); ++i) {
    if (!op_of(node).reads_only_shape_of(i))
      axes[i] = broadcast_axis(node.input(i), axis, node.output().rank());
  }
  return axes;
}

// Where an axis lies in an operand that is read in some order.
int64_t stored(int64_t axis, const NodeRef& node, AttributeHandle<Ints> order) {
  return axis != kNoAxis && node.attrs().has(order) ? node.attrs()[order][axis] : axis;
}

std::optional<Ints> product_axes(const NodeRef& node, int64_t axis) {
  const int rank = node.output().rank();
  if (axis == rank - 1) return std::nullopt;
  Ints axes = no_axes(node);
  for (int i = Bias; i < node.input_count(); ++i) {
    const Value input = node.input(i);
    if (i == Residual || i == ResultAddend) {
      axes[i] = broadcast_axis(input, axis, rank);
    } else if (input && i != RightZero && i != RightScale && input.rank() > (i != LeftZero)) {
      return std::nullopt;
    }
  }
  axes[Left] = stored(broadcast_axis(node.input(Left), axis, rank), node, attr::a_order);
  if (axis < rank - 2 && !node.attrs().has(attr::bits))
    axes[Right] = stored(broadcast_axis(node.input(Right), axis, rank), node, attr::b_order);
  return axes;
}

// A causal mask goes by the number of a query, so there the queries must stay together.
std::optional<Ints> query_axes(const NodeRef& node, int64_t axis) {
  const int rank = node.output().rank();
  if (stored(axis, node, attr::y_order) != rank - 2 || node.input(attention::Offsets))
    return std::nullopt;
  Ints axes = broadcast_axes(node, rank - 2);
  axes[attention::Q] = stored(axes[attention::Q], node, attr::q_order);
  axes[attention::K] = axes[attention::V] = kNoAxis;
  return axes;
}

std::optional<Ints> reshaped_axes(const NodeRef& node, int64_t axis, bool trusts_names) {
  const auto shape_of = [&](const Value& x) { return trusts_names ? named_shape(x) : x.shape(); };
  const Dims source = shape_of(node.input(0)), target = shape_of(node.output());
  const std::span<const Dim> from = source, to = target;
  for (size_t i = 0; i < from.size(); ++i) {
    if (from[i] == to[axis] && product(from.first(i)) == product(to.first(axis)))
      return first_input_only(node, static_cast<int64_t>(i));
  }
  return std::nullopt;
}

// For an op that works along the axes which one of its inputs lists.
std::optional<Ints> beside_listed_axes(const NodeRef& node, int64_t axis, int list) {
  if (!node.input(list) || !known_value(node.input(list))) return std::nullopt;
  const int rank = node.input(0).rank();
  const Ints listed = normalize_axes(known_ints(node.input(list)), rank);
  if (listed.empty() || node.output().rank() != rank || std::ranges::count(listed, axis))
    return std::nullopt;
  return first_input_only(node, axis);
}

bool is_ranked(const Value& value) {
  return !value || (fact_of(value).is_tensor() && value.type().shape);
}

}  // namespace

std::optional<Ints> matching_axes(const NodeRef& node, int64_t axis, bool trusts_names) {
  if (!std::ranges::all_of(node.inputs(), is_ranked) ||
      !std::ranges::all_of(node.outputs(), is_ranked) || op_of(node).has(Trait::Random))
    return std::nullopt;
  if (op_of(node).has(Trait::Elementwise)) return broadcast_axes(node, axis);
  if (node.is(op::fused::MatMul)) return product_axes(node, axis);
  if (node.is(op::cpu::FlashAttention)) return query_axes(node, axis);
  if (is_reshaping(node)) return reshaped_axes(node, axis, trusts_names);
  if (node.is(op::Transpose)) return Ints{permutation_of(node)[axis]};
  if (node.is(op::Slice)) return beside_listed_axes(node, axis, 3);
  if (is_any_of(node, {op::ReduceSum, op::ReduceMean, op::ReduceMax, op::ReduceMin}))
    return beside_listed_axes(node, axis, 1);

  const auto own_axis = [&] {
    return normalize_axis(node.attrs()[attr::axis], node.input(0).rank());
  };
  if (is_any_of(node, {op::LayerNormalization, op::RMSNormalization}) && axis < own_axis())
    return broadcast_axes(node, axis);
  if (is_any_of(node, {op::Softmax, op::LogSoftmax, op::Split}) && axis != own_axis())
    return first_input_only(node, axis);
  if (node.is(op::Concat) && axis != own_axis()) return Ints(node.input_count(), axis);
  if (is_any_of(node, {op::QuantizeLinear, op::DequantizeLinear}) && node.input(1).rank() == 0)
    return first_input_only(node, axis);
  if (node.is(op::Gather)) {
    const int index_rank = node.input(1).rank();
    if (axis < own_axis()) return first_input_only(node, axis);
    if (axis >= own_axis() + index_rank) return first_input_only(node, axis - index_rank + 1);
  }
  if (node.is(op::cpu::Rotate) && axis < node.output().rank() - 1) {
    Ints axes = broadcast_axes(node, axis);
    // With positions, cos and sin are tables.
    if (node.input(3)) axes[1] = axes[2] = kNoAxis;
    return axes;
  }
  return std::nullopt;
}

Dims named_shape(const Value& value) {
  Dims shape = value.shape();
  for (Dim& dim : shape) dim = as_named(dim);
  return shape;
}

int64_t broadcast_axis(const Value& operand, int64_t axis, int64_t rank) {
  return operand ? std::max(kNoAxis, axis - rank + operand.rank()) : kNoAxis;
}

bool is_reshaping(const NodeRef& node) {
  return is_any_of(node, {op::Reshape, op::Flatten, op::Squeeze, op::Unsqueeze});
}

bool is_costly(const NodeRef& node) {
  return is_any_of(node, {op::fused::MatMul, op::cpu::FlashAttention});
}

}  // namespace plait::cpu
