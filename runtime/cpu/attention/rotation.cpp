// cpu.Rotate: rotary embedding of the last axis of x. cos and sin broadcast against the other axes,
// or are tables whose rows `positions`, which then does so, picks. They have a number for each pair
// or for each rotated feature.
#include "patterns/rotation.h"
#include "builder/scope.h"
#include "ops/nn/formulas.h"
#include "ops/nn/heads.h"
#include "ops/tensor/broadcasting.h"
#include "ops/tensor/indices.h"
#include "patterns/matching.h"
#include "runtime/cpu/attention/kernels.h"
#include "runtime/cpu/simd/attention/attention.h"

namespace plait::cpu {
namespace {

enum Input { X, Cos, Sin, Positions };

void rotate_shape(ShapeContext& c) {
  const Dims &x = c.shape(X), &table = c.shape(Cos);
  const int64_t rotated = c.attrs()[attr::rotary_embedding_dim];
  require(!provably_less(x.back(), rotated), "cannot rotate {} of {} features", rotated, x.back());
  require_shape(c, Sin, "sin", table);
  require(may_equal(table.back(), rotated / 2) || may_equal(table.back(), rotated),
          "cos and sin need {} numbers for each sample and step, got shape {}", rotated / 2, table);
  Dims rows = c.shape(c.has_input(Positions) ? Positions : Cos);
  rows.back() = 1;
  c.set_shape(0, broadcast(x, rows));
}

void rotate_kernel(KernelContext& c) {
  const Tensor &x = c.input(X), &table = c.input(Cos);
  const StridedWalk& walk = state_for_shapes<StridedWalk>(c, [&] {
    const auto rows_of = [](const Tensor& t) { return std::span(t.shape()).first(t.rank() - 1); };
    const Tensor& angles = c.has_input(Positions) ? c.input(Positions) : table;
    const std::span rows = rows_of(c.output());
    return StridedWalk(rows, {broadcast_strides(rows_of(angles), rows.size()),
                              broadcast_strides(rows_of(x), rows.size())});
  });
  const int64_t rotated = c.attrs()[attr::rotary_embedding_dim], width = table.shape().back();
  const simd::Rotation rotation{x.shape().back(), rotated / 2, c.attrs()[attr::interleaved],
                                width == rotated};
  const int64_t* positions = c.has_input(Positions) ? c.input(Positions).data<int64_t>() : nullptr;
  const float *from = x.data<float>(), *cos = table.data<float>(),
              *sin = c.input(Sin).data<float>();
  float* to = c.output().data<float>();
  walk.in_parallel(rotation.depth, [&](const StridedWalk::Run& run) {
    // The heads of a step take the same angles.
    const int64_t together = run.steps[0] == 0 && run.steps[1] == 1 ? run.count : 1;
    for (int64_t i = 0; i < run.count; i += together) {
      int64_t row = run.at(0, i);
      if (positions) row = checked_index(positions[row], table.dim(0), 0);
      simd::rotate(rotation, from + run.at(1, i) * rotation.depth, cos + row * width,
                   sin + row * width, to + (run.position + i) * rotation.depth, together);
    }
  });
}

Value add_rotate(Builder& b, const std::vector<Value>& inputs, int64_t rotated, bool interleaved) {
  static const Op op = Op(op::cpu::Rotate).shape(rotate_shape);
  return Scope::of(b).add(
      op, inputs, {{attr::interleaved, interleaved}, {attr::rotary_embedding_dim, rotated}});
}

Replacement lower_rotary_embedding(Rewriter& b, const NodeRef& node) {
  Value x = node.input(X), cos = node.input(Cos), sin = node.input(Sin), at = node.input(Positions);
  if (!is_ranked_float(x) || !node.output().type().shape) return std::nullopt;
  const bool packed = x.rank() == 3;
  if (packed) x = split_heads(b, x, node.attrs()[attr::num_heads]);
  const int64_t stated = node.attrs()[attr::rotary_embedding_dim];
  const Dim rotated = stated ? stated : x.dim(3);
  if (!rotated.is_constant() || rotated == 0 || cos.dim(-1) != rotated / 2) return std::nullopt;
  if (at && (at.rank() != 2 || cos.rank() != 2)) return std::nullopt;
  const int64_t heads = packed ? 2 : 1;
  if (at) {
    at = b.unsqueeze(as_type(b, at, DType::Int64), {heads, 3});
  } else {
    for (Value* table : {&cos, &sin}) *table = b.unsqueeze(*table, {heads});
  }
  const Value y =
      add_rotate(b, {x, cos, sin, at}, rotated.value(), node.attrs()[attr::interleaved]);
  return packed ? merge_heads(b, y) : y;
}

Replacement lower_spelled_out(Rewriter& b, const NodeRef& add) {
  const std::optional<SpelledRotation> found = match_rotation(b, add);
  if (!found || !is_ranked_float(add.output())) return std::nullopt;
  return add_rotate(b, {found->x, found->cos, found->sin}, found->x.dim(-1).value(),
                    found->interleaved);
}

// Rotate(Transpose(x)) -> Transpose(Rotate(x)), where attention or a cache takes the transpose in.
Replacement transpose_later(Rewriter& b, const NodeRef& node) {
  const std::optional<NodeRef> transpose = producer(node.input(X), op::Transpose);
  if (!transpose) return std::nullopt;
  const Ints order = permutation_of(*transpose);
  const int rank = node.output().rank();
  if (std::ssize(order) != rank || order.back() != rank - 1) return std::nullopt;
  std::vector<Value> inputs = node.inputs();
  inputs[X] = transpose->input(0);
  for (Value& angles : std::span(inputs).subspan(node.input(Positions) ? Positions : Cos)) {
    const int missing = rank - angles.rank();
    angles = b.transpose(missing ? b.unsqueeze(angles, first_axes(missing)) : angles,
                         inverse_order(order));
  }
  return b.transpose(Scope::of(b).add(op_of(node), inputs, node.attrs()), order);
}

}  // namespace

void add_rotation(Rules& rules) {
  rules.lowered_ops.emplace_back(op::RotaryEmbedding);
  rules.fusions.push_back({"fast-rotation", {op::RotaryEmbedding}, lower_rotary_embedding});
  rules.fusions.push_back({"fast-rotation", {op::Add}, lower_spelled_out});
  rules.fusions.push_back({"transposes-as-views", {op::cpu::Rotate}, transpose_later});
  rules.add(op::cpu::Rotate, rotate_kernel);
}

}  // namespace plait::cpu
