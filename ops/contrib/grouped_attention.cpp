// GroupQueryAttention and RotaryEmbedding, the ops of decoder-only language models.
#include <limits>

#include "ops/contrib/families.h"
#include "ops/contrib/pieces.h"

namespace plait {
namespace {

constexpr double kNever = -std::numeric_limits<double>::infinity();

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

  const int64_t rotated = rotated_features(c.input(Cos));
  const auto rotate = [&](const Value& heads, const Value& at) -> Value {
    return b.op(
        op::RotaryEmbedding, {heads, c.input(Cos), c.input(Sin), at},
        {{attr::interleaved, c.attrs[attr::interleaved]}, {attr::rotary_embedding_dim, rotated}});
  };
  if (x.rank() == 4) return rotate(x, places);
  // Each token becomes a sample of one step, which needs no transposing.
  const int64_t given = c.attrs[attr::num_heads];
  const Dim depth = given > 0 ? x.dim(2) / given : Dim(rotated);
  const Dim heads = given > 0 ? Dim(given) : x.dim(2) / max(rotated, 1);
  const Value tokens = reshape_to(b, x, {x.dim(0) * x.dim(1), heads, 1, depth});
  return reshape_to(b, rotate(tokens, b.reshape(places, {-1, 1})), x.shape());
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
  Sink
};

// q, k and v as [batch, heads, length, depth]. Without k, q holds all three.
Results grouped_heads(Builder& b, const OpCall& c) {
  const int64_t heads = c.attrs[attr::num_heads];
  const int64_t groups = c.attrs[attr::kv_num_heads];
  require(groups > 0 && heads > 0 && heads % groups == 0,
          "num_heads ({}) must be a multiple of kv_num_heads ({})", heads, groups);
  if (!c.input(K)) {
    const Value packed = to_heads(b, c.input(Q), heads + 2 * groups);
    return b.split(packed, {heads, groups, groups}, {.axis = 1});
  }
  return {to_heads(b, c.input(Q), heads), to_heads(b, c.input(K), groups),
          to_heads(b, c.input(V), groups)};
}

// The cache grows to `total` steps if it has fewer, and each sample's new steps go to its `start`.
Value updated_cache(Builder& b, const Value& past, const Value& steps, const Value& start,
                    const Value& total) {
  if (!past) return steps;
  const Value growth = b.max({total - Dims{past.dim(2)}, 0});
  const Value cache = b.pad(past, b.concat({Ints{0}, growth}, 0), Value(), {2});
  return b.tensor_scatter(cache, steps, start);
}

// [batch or 1, heads or 1, ...] as [batch or 1, groups or 1, heads in a group or 1, ...].
Value in_groups(Builder& b, const Value& x, int64_t groups) {
  if (!x) return x;
  require_rank(x, "attention_bias", 4);
  const Dim outer = min(x.dim(1), groups);
  return reshape_to(b, x, {x.dim(0), outer, max(x.dim(1) / groups, 1), x.dim(2), x.dim(3)});
}

// The variants that ScaledDotProductAttention lacks: capped scores, and a sink, which is one more
// score in each softmax that has no value to go with it.
Value attend_by_hand(Builder& b, const OpCall& c, const Results& qkv, const Value& bias,
                     const Value& keep) {
  Value scores = attention_scores(b, widen(b, qkv[Q]), widen(b, qkv[K]), given_scale(c.attrs));
  if (const double cap = c.attrs[attr::softcap]; cap > 0) scores = b.tanh(scores / cap) * cap;
  scores = b.where(keep, plus_optional(b, scores, widen(b, bias)), kNever);
  Value sink;
  if (c.attrs[attr::smooth_softmax] == 1) sink = scalar(b, 0, scores.dtype());
  if (c.input(Sink)) sink = b.reshape(widen(b, c.input(Sink)), {qkv[Q].dim(1), -1, 1, 1});
  Value weights = b.softmax(scores);
  if (sink) weights = weights * b.sigmoid(b.reduce_log_sum_exp(scores, {-1}) - sink);
  return as_type(b, b.matmul(weights, widen(b, qkv[V])), qkv[Q].dtype());
}

Results group_query_attention(Builder& b, const OpCall& c) {
  require(c.attrs[attr::k_quant_type] == "NONE" && c.attrs[attr::v_quant_type] == "NONE",
          "a quantised cache is not supported");
  Results qkv = grouped_heads(b, c);
  const Dims shape = qkv[Q].shape();
  const Dim length = shape[2];
  // A first call, whose steps are all there are, starts at 0 even for a sample that is padded.
  const Value total = b.reshape(as_type(b, c.input(TotalLength), DType::Int64), {1});
  const Value ends = b.reshape(as_type(b, c.input(LastPositions), DType::Int64), {shape[0]}) + 1;
  const Value start = b.where(b.equal(total, length), 0, ends - length);
  const Value places = b.unsqueeze(start, {1}) + positions(b, length);

  if (c.attrs[attr::do_rotary]) {
    const Attributes attrs = {{attr::interleaved, c.attrs[attr::rotary_interleaved]}};
    const Value angles = c.input(Positions) ? c.input(Positions) : places;
    for (const Input i : {Q, K}) {
      qkv[i] =
          b.op(op::microsoft::RotaryEmbedding, {qkv[i], angles, c.input(Cos), c.input(Sin)}, attrs);
    }
  }
  const Value keys = updated_cache(b, c.input(PastKey), qkv[K], start, total);
  const Value values = updated_cache(b, c.input(PastValue), qkv[V], start, total);
  const int64_t groups = c.attrs[attr::kv_num_heads];
  qkv = {in_groups(b, qkv[Q], groups), b.unsqueeze(b.slice(keys, {0}, total, {2}), {2}),
         b.unsqueeze(b.slice(values, {0}, total, {2}), {2})};

  const Value age = b.unsqueeze(places, {1, 2, 4}) - positions(b, qkv[K].dim(3));
  Value keep = b.greater_or_equal(age, 0);
  if (const int64_t window = c.attrs[attr::local_window_size]; window > 0) {
    keep = b.logical_and(keep, b.less(age, window));
  }
  const Value bias = in_groups(b, c.input(Bias), groups);
  const bool is_plain =
      c.attrs[attr::softcap] <= 0 && c.attrs[attr::smooth_softmax] != 1 && !c.input(Sink);
  const Value y = is_plain ? b.scaled_dot_product_attention(qkv[Q], qkv[K], qkv[V], bias, keep,
                                                            {.scale = given_scale(c.attrs)})
                           : attend_by_hand(b, c, qkv, bias, keep);
  return {from_heads(b, reshape_to(b, y, shape)), keys, values};
}

}  // namespace

void register_contrib_grouped_attention(OpRegistry& r) {
  r.define(op::microsoft::RotaryEmbedding).decompose(rotary_embedding);
  r.define(op::microsoft::GroupQueryAttention).decompose(group_query_attention);
}

}  // namespace plait
