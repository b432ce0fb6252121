// RotaryEmbedding: each pair of features is a complex number, multiplied by cos + i sin.
#include "ops/differentiate_parts.h"
#include "ops/nn/families.h"
#include "ops/nn/formulas.h"
#include "ops/nn/heads.h"

namespace plait {
namespace {

enum Input { X, Cos, Sin, Positions };

// x has the features last; cos and sin have one for each pair.
Value rotate(Builder& b, const Value& x, const Value& cos, const Value& sin, bool interleaved) {
  const Dim pairs = x.dim(3) / 2;
  // The two halves of a pair lie along an axis of their own.
  const int64_t axis = interleaved ? 4 : 3;
  Dims paired{x.dim(0), x.dim(1), x.dim(2), pairs};
  paired.insert(paired.begin() + axis, 2);
  const Value halves = reshape_to(b, x, paired);
  const Value real = pick(b, halves, axis, 0);
  const Value imaginary = pick(b, halves, axis, 1);
  const Value rotated = b.concat({b.unsqueeze(real * cos - imaginary * sin, {axis}),
                                  b.unsqueeze(real * sin + imaginary * cos, {axis})},
                                 axis);
  return reshape_to(b, rotated, x.shape());
}

Results decompose_rotary_embedding(Builder& b, const OpCall& c) {
  const Dims shape = c.input(X).shape();
  const bool packed = shape.size() == 3;
  require(packed || shape.size() == 4, "x needs rank 3 or 4, got shape {}", shape);
  require(!packed || c.attrs.has(attr::num_heads), "an x of rank 3 needs the attribute num_heads");
  Value x = widen(b, c.input(X));
  if (packed) x = split_heads(b, x, c.attrs[attr::num_heads]);

  const Dim depth = x.dim(3);
  const int64_t stated = c.attrs[attr::rotary_embedding_dim];
  const Dim rotated = stated == 0 ? depth : Dim(stated);
  require(stated >= 0 && may_equal(rotated / 2 * 2, rotated) && !provably_less(depth, rotated),
          "needs an even number of at most {} features to rotate, got {}", depth, rotated);

  const auto angles = [&](Input table) {
    const Value rows =
        c.input(Positions) ? b.gather(c.input(table), c.input(Positions)) : c.input(table);
    require(rows.rank() == 3 && may_equal(rows.dim(2), rotated / 2),
            "cos and sin need {} numbers for each sample and step, got shape {}", rotated / 2,
            rows.shape());
    return b.unsqueeze(widen(b, rows), {packed ? 2 : 1});
  };
  const Value cos = angles(Cos);
  const Value sin = angles(Sin);
  const bool partial = rotated != depth;
  Value y = rotate(b, partial ? slice_axis(b, x, 3, 0, rotated) : x, cos, sin,
                   c.attrs[attr::interleaved]);
  if (partial) y = b.concat({y, slice_axis(b, x, 3, rotated, depth)}, 3);
  return as_type(b, reshape_to(b, y, shape), c.input(X).dtype());
}

// The gradient turns back by the same angles.
void rotary_embedding_gradient(Builder& b, GradContext& g) {
  if (g.wants(Cos) || g.wants(Sin)) throw DifferentiateParts();
  const auto rows = [&](Input table) {
    return g.input(Positions) ? b.gather(g.input(table), g.input(Positions)) : g.input(table);
  };
  g.set(X, b.op(op::RotaryEmbedding, {g.output_grad(), rows(Cos), b.neg(rows(Sin))}, g.attrs()));
}

}  // namespace

void register_rotary_embedding(OpRegistry& r) {
  r.define(op::RotaryEmbedding)
      .decompose(decompose_rotary_embedding)
      .gradient(rotary_embedding_gradient);
}

}  // namespace plait
