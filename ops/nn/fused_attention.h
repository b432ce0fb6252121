// FusedAttention, to which every form of softmax attention lowers, and its gradient. A back end
// gives them kernels that never hold all the scores; their decompositions are the oracle.
//
//   scores = softcap * tanh(scale * q @ k^T / softcap), or without a softcap scale * q @ k^T
//   scores = where(keep, scores, fill) + bias
//   y      = softmax(where(visible, scores, -inf)) @ v
//
// The axes before the last two broadcast. Key j is visible to query i if j < lengths and
// offsets + i - local_window_size < j <= offsets + i, as far as those are given. A key that no
// query sees may hold anything. `sink` is one more score in each softmax, with no value to go with
// it. Offsets, lengths and sink have one number for each matrix: they broadcast to [..., 1, 1].
//
// With `grouped`, k and v have fewer heads than q along axis -3, and neighbours share one.
// With `masked_to_zero`, a query gets zeros if the masks hide all its keys; with `nan_to_zero`,
// whenever its softmax is NaN.
#pragma once

#include <array>

#include "ops/op_kit.h"

namespace plait::attention {

/// FusedAttentionGrad has the same inputs, and then the gradient of y.
enum Input { Q, K, V, Bias, Keep, Offsets, Lengths, Sink, OutputGrad };
/// Its outputs are not yet summed over what their inputs were broadcast to.
enum Gradient { DQ, DK, DV, DSink, DBias };

struct Operands {
  Value q, k, v;
  Value bias = {}, keep = {}, offsets = {}, lengths = {}, sink = {};

  std::vector<Value> list() const { return {q, k, v, bias, keep, offsets, lengths, sink}; }
};

const Op& fused_op();
Value attend(Builder& b, const Operands& operands, const Attributes& attrs);

/// The scores as they are scaled, capped and masked, and then their softmax.
std::array<Value, 4> score_stages(Builder& b, const Operands& operands, const Attributes& attrs);

/// The shape rules, for an op that may hold q, k and v in another order than these shapes.
Dims output_shape(const ShapeContext& c, const Dims& q, const Dims& k, const Dims& v);
std::array<Dims, 5> gradient_shapes(const ShapeContext& c, const Dims& q, const Dims& k,
                                    const Dims& v);

}  // namespace plait::attention
