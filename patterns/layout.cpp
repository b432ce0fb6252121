// Rewrites of the ops that only move elements.
#include <algorithm>

#include "builder/replay.h"
#include "builder/scope.h"
#include "patterns/groups.h"
#include "patterns/matching.h"

namespace plait {
namespace {

const Strings kReshapingOps = {op::Reshape, op::Flatten, op::Squeeze, op::Unsqueeze};

std::optional<NodeRef> reshaping_producer(const Value& value) {
  auto node = producer(value);
  if (!node || std::ranges::count(kReshapingOps, node->op_name()) == 0) return std::nullopt;
  return node;
}

bool keeps_shape(const NodeRef& node) {
  return node.output().shape() == node.input(0).shape();
}

// For ops that cannot reorder elements without changing the shape.
Replacement remove_if_shape_is_kept(Rewriter&, const NodeRef& node) {
  if (node.outputs().size() > 1 || !keeps_shape(node)) return std::nullopt;
  return node.input(0);
}

Replacement remove_whole_slice(Rewriter&, const NodeRef& slice) {
  const Value steps = slice.input(4);
  if (!keeps_shape(slice) || (steps && uniform_value(steps) != 1)) return std::nullopt;
  return slice.input(0);
}

// Equal shapes are not enough: a negative pad on one side may make up for a positive one.
Replacement remove_empty_pad(Rewriter&, const NodeRef& pad) {
  if (!keeps_shape(pad) || uniform_value(pad.input(1)) != 0) return std::nullopt;
  return pad.input(0);
}

Replacement remove_empty_concat_inputs(Rewriter& b, const NodeRef& concat) {
  const int axis = normalize_axis(concat.attrs()[attr::axis], concat.output().rank());
  std::vector<Value> inputs = concat.inputs();
  const size_t removed = std::erase_if(inputs, [&](const Value& x) { return x.dim(axis) == 0; });
  if (inputs.size() == 1) return inputs[0];
  if (inputs.empty() || removed == 0) return std::nullopt;
  return copy_node(b, node_of(concat), inputs);
}

// Whether a Reshape's target means the same whatever it is applied to: a 0 copies a dimension.
bool has_absolute_target(const NodeRef& node) {
  if (!node.is(op::Reshape)) return false;
  if (node.attrs()[attr::allowzero]) return true;
  return known_value(node.input(1)) && std::ranges::count(known_ints(node.input(1)), 0) == 0;
}

// Reshape(Reshape(x)) -> Reshape(x), and likewise for Flatten, Squeeze and Unsqueeze.
Replacement merge_reshapes(Rewriter& b, const NodeRef& outer) {
  const auto inner = reshaping_producer(outer.input(0));
  if (!inner) return std::nullopt;
  const Value x = inner->input(0);
  if (has_absolute_target(outer)) return with_input(b, outer, 0, x);
  if (!output_shape_follows_from_inputs(outer)) return std::nullopt;
  return reshape_to(b, x, outer.output().shape());
}

// Transpose(Transpose(x, p), q) -> Transpose(x, r), r[i] = p[q[i]].
Replacement merge_transposes(Rewriter& b, const NodeRef& outer) {
  const auto inner = producer(outer.input(0), op::Transpose);
  if (!inner) return std::nullopt;
  const Ints first = permutation_of(*inner);
  Ints merged;
  for (const int64_t axis : permutation_of(outer)) merged.push_back(first[axis]);
  if (std::ranges::is_sorted(merged)) return inner->input(0);
  return b.transpose(inner->input(0), merged);
}

// Moving only axes of size 1, or none, leaves the elements in their order.
Replacement transpose_to_reshape(Rewriter& b, const NodeRef& transpose) {
  const Value x = transpose.input(0);
  Ints perm = permutation_of(transpose);
  std::erase_if(perm, [&](int64_t axis) { return x.dim(axis) == 1; });
  if (!std::ranges::is_sorted(perm)) return std::nullopt;
  return reshape_to(b, x, transpose.output().shape());
}

// Reshape(Transpose(Reshape(x, [-1, m, n]), [0, 2, 1]), [..., n, m]) is how exporters swap the last
// two axes. It becomes Transpose(Reshape(x, [..., m, n])), where the Reshape often does nothing.
Replacement unflatten_transpose(Rewriter& b, const NodeRef& outer) {
  const auto transpose = producer(outer.input(0), op::Transpose);
  if (!transpose || permutation_of(*transpose) != Ints{0, 2, 1}) return std::nullopt;
  const auto inner = reshaping_producer(transpose->input(0));
  if (!inner || !output_shape_follows_from_inputs(outer)) return std::nullopt;
  const Value flat = inner->output();
  const Value y = outer.output();
  if (y.rank() < 2 || y.dim(-1) != flat.dim(-2) || y.dim(-2) != flat.dim(-1)) return std::nullopt;
  Dims swapped = y.shape();
  std::swap(swapped.end()[-2], swapped.end()[-1]);
  return transpose_matrices(b, reshape_to(b, inner->input(0), swapped));
}

// Reshape(Reshape(x, [-1, k]) @ w + bias, [..., n]) -> x @ w + bias. Without the Reshape after
// it, what follows the product can be fused into it.
Replacement unflatten_matmul(Rewriter& b, const NodeRef& outer) {
  const auto add = b.sole_producer(outer.input(0), op::Add);
  const auto matmul = b.sole_producer(add ? add->input(0) : outer.input(0), op::MatMul);
  if (!matmul) return std::nullopt;
  const auto inner = reshaping_producer(matmul->input(0));
  const Value w = matmul->input(1);
  if (!inner || w.rank() != 2 || inner->output().rank() != 2) return std::nullopt;
  const Value x = inner->input(0);
  if (x.rank() < 2 || x.dim(-1) != inner->output().dim(-1)) return std::nullopt;
  if (add && add->input(1).shape() != Dims{w.dim(1)}) return std::nullopt;
  Dims unflattened = x.shape();
  unflattened.back() = w.dim(1);
  if (outer.output().shape() != unflattened) return std::nullopt;
  const Results product = with_input(b, *matmul, 0, x);
  return add ? with_input(b, *add, 0, product) : product;
}

// op(Expand(x), y) -> op(x, y), where that has the same shape.
Replacement remove_expand(Rewriter& b, const NodeRef& node) {
  const std::vector<Value> inputs = node.inputs();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto expand = producer(inputs[i], op::Expand);
    if (!expand) continue;
    const Dims wanted = node.output().shape();
    Dims shape = expand->input(0).shape();
    for (size_t other = 0; other < inputs.size(); ++other) {
      if (other != i) shape = broadcast(shape, inputs[other].shape());
    }
    if (shape == wanted) return with_input(b, node, i, expand->input(0));
  }
  return std::nullopt;
}

// op(Expand(x), number) -> Expand(op(x, number)): less work, and the Expand moves toward a
// consumer that may not need it.
Replacement delay_expand(Rewriter& b, const NodeRef& node) {
  std::optional<NodeRef> expand;
  std::vector<Value> inputs = node.inputs();
  for (Value& input : inputs) {
    if (known_scalar(input)) continue;
    if (expand) return std::nullopt;
    expand = b.sole_producer(input, op::Expand);
    if (!expand) return std::nullopt;
    input = expand->input(0);
  }
  if (!expand) return std::nullopt;
  return with_input(b, *expand, 0, copy_node(b, node_of(node), inputs));
}

}  // namespace

void add_layout_patterns(PatternSet& set) {
  const Strings broadcasting = {
      op::Add, op::Sub,  op::Mul,     op::Div,         op::Pow,
      op::Max, op::Min,  op::Where,   op::Equal,       op::And,
      op::Or,  op::Less, op::Greater, op::LessOrEqual, op::GreaterOrEqual};
  Strings elementwise = broadcasting;
  elementwise.insert(elementwise.end(), {op::Cast, op::Not, op::Neg});

  set.push_back({"remove-no-ops",
                 {op::Reshape, op::Flatten, op::Squeeze, op::Expand, op::Tile, op::Split},
                 remove_if_shape_is_kept});
  set.push_back({"remove-no-ops", {op::Slice}, remove_whole_slice});
  set.push_back({"remove-no-ops", {op::Pad}, remove_empty_pad});
  set.push_back({"remove-no-ops", {op::Concat}, remove_empty_concat_inputs});
  set.push_back({"merge-reshapes", kReshapingOps, merge_reshapes});
  set.push_back({"merge-transposes", {op::Transpose}, merge_transposes});
  set.push_back({"transpose-to-reshape", {op::Transpose}, transpose_to_reshape});
  set.push_back({"unflatten-transpose", {op::Reshape}, unflatten_transpose});
  set.push_back({"unflatten-matmul", {op::Reshape}, unflatten_matmul});
  set.push_back({"remove-expand", broadcasting, remove_expand});
  set.push_back({"delay-expand", elementwise, delay_expand});
}

}  // namespace plait
