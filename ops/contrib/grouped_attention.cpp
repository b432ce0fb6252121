// GroupQueryAttention and RotaryEmbedding, the ops of decoder-only language models.
#include "ops/contrib/families.h"
#include "ops/contrib/pieces.h"
#include "ops/nn/cache_write.h"
#include "ops/nn/fused_attention.h"
#include "ops/nn/heads.h"

namespace plait {
namespace {

int64_t rotated_features(const Value& cos) {
  require_rank(cos, "cos", 2);
  return to_shape({cos.dim(1) * 2})[0];
}

// The positions are [batch, length], or only that of the first token.
Results rotary_embedding(Builder& b, const OpCall& c) {
  enum { X, Positions, Cos, Sin };
  const Value x = c.input(X);
  require(x.rank() == 3 || x.rank() == 4, "x needs 3 or 4 axes, got {}", x.type());
  require(!c.attrs[attr::is_packed_batching], "is_packed_batching is not supported");
  Value places = as_type(b, c.input(Positions), DType::Int64);
  if (places.rank() < 2) places = places + positions(b, x.dim(-2));
  places = b.expand(places, {x.dim(0), x.dim(-2)});

  // The tables may be wider than the features that are rotated.
  const int64_t width = rotated_features(c.input(Cos));
  const int64_t stated = c.attrs[attr::rotary_embedding_dim];
  const int64_t rotated = stated > 0 ? stated : width;
  require(rotated <= width, "rotary_embedding_dim is {}, but cos and sin are for {} features",
          rotated, width);
  const auto table = [&](int input) {
    return rotated == width ? c.input(input) : slice_axis(b, c.input(input), 1, 0, rotated / 2);
  };
  Attributes attrs = {{attr::interleaved, c.attrs[attr::interleaved]},
                      {attr::rotary_embedding_dim, rotated}};
  if (x.rank() == 3) {
    const int64_t given = c.attrs[attr::num_heads];
    attrs.set(attr::num_heads, given > 0 ? given : to_shape({x.dim(2) / max(width, 1)})[0]);
  }
  return b.op(op::RotaryEmbedding, {x, table(Cos), table(Sin), places}, attrs);
}

enum Input {
  Q,
  K,
  V,
  PastKey,
  PastValue,
  LastPositions,
  TotalLength,
  Cos,
  Sin,
  Positions,
  Bias,
  Sink,
  KeyScale,
  ValueScale,
  QueryNorm,
  KeyNorm
};

// q, k and v as [batch, length, heads * depth]. Without k, q holds all three.
Results separate_qkv(Builder& b, const OpCall& c, int64_t heads, int64_t groups) {
  require(groups > 0 && heads > 0 && heads % groups == 0,
          "num_heads ({}) must be a multiple of kv_num_heads ({})", heads, groups);
  require_rank(c.input(Q), "q", 3);
  if (c.input(K)) {
    require_rank(c.input(K), "k", 3);
    require_rank(c.input(V), "v", 3);
    return {c.input(Q), c.input(K), c.input(V)};
  }
  const Dim depth = head_depth(c.input(Q).dim(2), heads + 2 * groups);
  return b.split(c.input(Q), Dims{depth * heads, depth * groups, depth * groups}, {.axis = 2});
}

// Queries or keys, with each head normalised and rotated if that is asked for.
Value encoded(Builder& b, const OpCall& c, Value x, int64_t heads, const Value& norm_weight,
              const Value& places) {
  if (norm_weight) {
    x = merge_heads(b, b.rms_normalization(split_heads(b, x, heads), norm_weight,
                                           {.epsilon = c.attrs[attr::qk_norm_epsilon]}));
  }
  if (!c.attrs[attr::do_rotary]) return x;
  return b.op(op::microsoft::RotaryEmbedding, {x, places, c.input(Cos), c.input(Sin)},
              {{attr::interleaved, c.attrs[attr::rotary_interleaved]}, {attr::num_heads, heads}});
}

Results group_query_attention(Builder& b, const OpCall& c) {
  require(c.attrs[attr::k_quant_type] == "NONE" && c.attrs[attr::v_quant_type] == "NONE",
          "a quantised cache is not supported");
  require(!c.input(PastKey) == !c.input(PastValue), "past_key and past_value go together");
  const int64_t heads = c.attrs[attr::num_heads], groups = c.attrs[attr::kv_num_heads];
  const Results qkv = separate_qkv(b, c, heads, groups);
  const Dim batch = qkv[Q].dim(0), length = qkv[Q].dim(1);

  // A first call, whose steps are all there are, starts at 0 even for a sample that is padded.
  const Value total = b.reshape(as_type(b, c.input(TotalLength), DType::Int64), {1});
  const Value ends = reshape_to(b, as_type(b, c.input(LastPositions), DType::Int64), {batch}) + 1;
  const Value starts = b.where(b.equal(total, length), 0, ends - length);
  const Value places =
      c.input(Positions) ? c.input(Positions) : b.unsqueeze(starts, {1}) + positions(b, length);
  const auto cached = [&](const Value& past, const Value& packed) {
    const Value steps = to_heads(b, packed, groups);
    if (past) require_rank(past, "the past", 4);
    return past && past.dim(2) != 0 ? write_cache(b, past, steps, starts, total, 2) : steps;
  };
  attention::Operands operands{
      .q = to_heads(b, encoded(b, c, qkv[Q], heads, c.input(QueryNorm), places), heads),
      .k = cached(c.input(PastKey), encoded(b, c, qkv[K], groups, c.input(KeyNorm), places)),
      .v = cached(c.input(PastValue), qkv[V]),
      .offsets = reshape_to(b, starts, {batch, 1, 1, 1})};

  if (c.input(Bias)) require_rank(c.input(Bias), "attention_bias", 4);
  operands.bias = fitted_to_keys(b, c.input(Bias), operands.k.dim(2));
  if (c.attrs[attr::smooth_softmax] == 1) operands.sink = scalar(b, 0, qkv[Q].dtype());
  if (c.input(Sink)) operands.sink = reshape_to(b, c.input(Sink), {heads, 1, 1});
  const Attributes attrs = {{attr::grouped, true},
                            {attr::softcap, c.attrs[attr::softcap]},
                            {attr::local_window_size, c.attrs[attr::local_window_size]}};
  const Value y = attention::attend(b, operands, with_given_scale(attrs, c.attrs));
  return {from_heads(b, y), operands.k, operands.v};
}

}  // namespace

void register_contrib_grouped_attention(OpRegistry& r) {
  r.define(op::microsoft::RotaryEmbedding).decompose(rotary_embedding);
  r.define(op::microsoft::GroupQueryAttention).decompose(group_query_attention);
}

}  // namespace plait
