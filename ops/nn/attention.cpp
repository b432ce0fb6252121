// Softmax attention: ScaledDotProductAttention, and ONNX's Attention on top of it.
#include <cmath>

#include "ops/nn/families.h"
#include "ops/nn/formulas.h"
#include "ops/nn/heads.h"

namespace plait {
namespace {

enum Input { Q, K, V, Bias, Keep };

Dims batch_of(const Dims& matrices) {
  return {matrices.begin(), matrices.end() - 2};
}

void dot_product_attention_shape(ShapeContext& c) {
  const Dims& q = c.shape(Q);
  const Dims& k = c.shape(K);
  const Dims& v = c.shape(V);
  require(q.size() >= 2 && k.size() >= 2 && v.size() >= 2,
          "q {}, k {} and v {} each need at least two axes", q, k, v);
  require(may_equal(q.back(), k.back()), "q {} and k {} need the same depth", q, k);
  const Dim keys = k[k.size() - 2];
  require(may_equal(keys, v[v.size() - 2]), "k {} and v {} need as many rows", k, v);

  // The shape of the scores, which the masks may enlarge along any axis but that of the keys.
  Dims y = broadcast(broadcast(batch_of(q), batch_of(k)), batch_of(v));
  y.insert(y.end(), {q[q.size() - 2], 1});
  for (const Input mask : {Bias, Keep}) {
    if (c.has_input(mask)) y = broadcast(y, c.shape(mask));
  }
  y.back() = keys;
  require_broadcasts_to(c, Bias, "bias", y);
  require_broadcasts_to(c, Keep, "keep", y);
  y.back() = v.back();
  c.set_shape(0, y);
}

Value scaled_scores(Builder& b, const Value& q, const Value& k, const Attributes& attrs) {
  const Value products = b.matmul(q, swap_axes(b, k, -2, -1));
  if (attrs.has(attr::scale)) return products * attrs[attr::scale];
  return products * b.reciprocal(b.sqrt(size_as(b, max(q.dim(-1), 1), q.dtype())));
}

// Softmax, with zeros for the rows that it would make NaN: those whose maximum is not finite. They
// are kept from the softmax, so that their gradient is 0 too.
Value softmax_or_zeros(Builder& b, const Value& scores) {
  const Value top = b.reduce_max(scores, {-1});
  const Value dead = b.logical_or(b.is_inf(top), b.is_nan(top));
  return b.where(dead, 0, b.softmax(b.where(dead, 0, scores)));
}

Results decompose_dot_product_attention(Builder& b, const OpCall& c) {
  Value scores = scaled_scores(b, widen(b, c.input(Q)), widen(b, c.input(K)), c.attrs);
  if (c.input(Keep)) scores = b.where(c.input(Keep), scores, c.attrs[attr::fill]);
  if (c.input(Bias)) scores = scores + widen(b, c.input(Bias));
  const Value weights =
      c.attrs[attr::nan_to_zero] ? softmax_or_zeros(b, scores) : b.softmax(scores);
  return as_type(b, b.matmul(weights, widen(b, c.input(V))), c.input(Q).dtype());
}

// Attention

enum AttentionInput { Mask = 3, PastKey, PastValue, KeyLengths };

// The shape [batch, heads, steps, depth] of an input, whose heads may be packed.
Dims heads_shape(const ShapeContext& c, int input, AttributeHandle<int64_t> count) {
  const Dims& x = c.shape(input);
  if (x.size() == 4) return x;
  require(x.size() == 3, "q, k and v need rank 3 or 4, got shape {}", x);
  require(c.attrs().has(count), "inputs of rank 3 need the attribute {}", count);
  const int64_t heads = c.attrs()[count];
  return {x[0], heads, x[1], head_depth(x[2], heads)};
}

void attention_shape(ShapeContext& c) {
  c.set_dtype(2, c.dtype(V));
  const int64_t stage = c.attrs()[attr::qk_matmul_output_mode];
  require(0 <= stage && stage <= 3, "qk_matmul_output_mode must lie in [0, 3], got {}", stage);
  require(c.has_input(PastKey) == c.has_input(PastValue), "past_key and past_value go together");
  const Dims q = heads_shape(c, Q, attr::q_num_heads);
  const Dims k = heads_shape(c, K, attr::kv_num_heads);
  const Dims v = heads_shape(c, V, attr::kv_num_heads);
  require(may_equal(k, {q[0], v[1], v[2], q[3]}) && may_equal(v[0], q[0]),
          "as [batch, heads, steps, depth], q {}, k {} and v {} do not fit", q, k, v);
  require(!provably_le(k[1], 0) && may_equal(q[1] / k[1] * k[1], q[1]),
          "{} query heads cannot share {} key heads", q[1], k[1]);

  const Dim past = c.has_input(PastKey) ? shape_of_rank(c, PastKey, "past_key", 4)[2] : Dim(0);
  const Dim keys = past + k[2];
  require_shape(c, PastKey, "past_key", {k[0], k[1], past, k[3]});
  require_shape(c, PastValue, "past_value", {v[0], v[1], past, v[3]});
  require_shape(c, KeyLengths, "key_lengths", {q[0]});
  if (c.has_input(Mask) && c.rank(Mask) > 0) {
    const Dim covered = c.shape(Mask).back();
    require(!provably_less(keys, covered), "the mask {} is for more than the {} keys",
            c.shape(Mask), keys);
    require_broadcasts_to(c, Mask, "the mask", {q[0], q[1], q[2], covered});
  }
  c.set_shape(0, c.rank(Q) == 3 ? Dims{q[0], q[2], q[1] * v[3]} : Dims{q[0], q[1], q[2], v[3]});
  c.set_shape(1, {k[0], k[1], keys, k[3]});
  c.set_shape(2, {v[0], v[1], keys, v[3]});
  c.set_shape(3, {q[0], q[1], q[2], keys});
}

// An input as [batch, heads, steps, depth], after whatever the cache holds.
Value heads_of(Builder& b, const OpCall& c, int input, AttributeHandle<int64_t> count,
               const Value& past = {}) {
  Value x = c.input(input);
  if (x.rank() == 3) x = swap_axes(b, split_heads(b, x, c.attrs[count]), 1, 2);
  return past ? b.concat({past, x}, 2) : x;
}

// Each is absent, or broadcasts to [batch, heads, queries, keys].
struct Masks {
  Value bias;
  Value keep;
};

Masks masks_of(Builder& b, const OpCall& c, const Value& q, const Dim& keys) {
  Masks masks;
  const auto keep_only = [&](const Value& allowed) {
    masks.keep = masks.keep ? b.logical_and(masks.keep, allowed) : allowed;
  };
  if (Value mask = c.input(Mask)) {
    const bool boolean = mask.dtype() == DType::Bool;
    if (!boolean) mask = as_type(b, mask, q.dtype());
    // Keys beyond the end of the mask are left out.
    if (mask.rank() > 0 && mask.dim(-1) != keys) {
      const Value excluded = scalar(b, boolean ? 0 : -INFINITY, mask.dtype());
      mask = b.pad(mask, {0, max(keys - mask.dim(-1), 0)}, excluded, {-1});
    }
    (boolean ? masks.keep : masks.bias) = mask;
  }
  if (c.attrs[attr::is_causal]) {
    const Dim past = c.input(PastKey) ? c.input(PastKey).dim(2) : Dim(0);
    const Value last_visible = b.unsqueeze(positions(b, q.dim(2)) + past, {1});
    keep_only(b.less_or_equal(positions(b, keys), last_visible));
  }
  if (c.input(KeyLengths)) {
    const Value lengths = as_type(b, c.input(KeyLengths), DType::Int64);
    keep_only(b.less(positions(b, keys), reshape_to(b, lengths, {q.dim(0), 1, 1, 1})));
  }
  return masks;
}

// Splits the axis of heads into [key heads, query heads that share one], so that keys and values
// are broadcast and never copied. An axis of size 1 stays broadcast.
Value group_heads(Builder& b, const Value& x, const Dim& key_heads) {
  if (!x || x.rank() < 3) return x;
  const Dim batch = x.rank() == 4 ? x.dim(0) : Dim(1);
  const Dim groups = min(x.dim(-3), key_heads);
  return reshape_to(b, x, {batch, groups, x.dim(-3) / max(groups, 1), x.dim(-2), x.dim(-1)});
}

// The result, and the scores at the stage that qk_matmul_output_mode asks for. A query whose keys
// are all masked gets zeros.
std::array<Value, 2> attend(Builder& b, const OpCall& c, const Value& q, const Value& k,
                            const Value& v, const Masks& masks) {
  const bool may_mask_rows = c.input(Mask) || c.input(KeyLengths);
  const double cap = c.attrs[attr::softcap];
  if (cap <= 0 && c.output_count < 4) {
    ScaledDotProductAttentionOptions options{.nan_to_zero = may_mask_rows};
    if (c.attrs.has(attr::scale)) options.scale = c.attrs[attr::scale];
    return {b.scaled_dot_product_attention(q, k, v, masks.bias, masks.keep, options), Value()};
  }
  const int64_t stage = c.attrs[attr::qk_matmul_output_mode];
  const Value scores = scaled_scores(b, q, k, c.attrs);
  const Value capped = cap > 0 ? b.tanh(scores / cap) * cap : scores;
  Value masked = masks.keep ? b.where(masks.keep, capped, -INFINITY) : capped;
  if (masks.bias) masked = masked + masks.bias;
  const Value weights = may_mask_rows ? softmax_or_zeros(b, masked) : b.softmax(masked);
  return {b.matmul(weights, v), std::array{scores, capped, masked, weights}[stage]};
}

Results decompose_attention(Builder& b, const OpCall& c) {
  const Value q = widen(b, heads_of(b, c, Q, attr::q_num_heads));
  const Value keys = heads_of(b, c, K, attr::kv_num_heads, c.input(PastKey));
  const Value values = heads_of(b, c, V, attr::kv_num_heads, c.input(PastValue));
  const Dim heads = q.dim(1);
  const Dim key_heads = keys.dim(1);

  const auto grouped = [&](const Value& x) {
    return heads == key_heads ? x : group_heads(b, x, key_heads);
  };
  const auto ungrouped = [&](const Value& x) {
    const Value whole = reshape_to(b, x, {q.dim(0), heads, q.dim(2), x.dim(-1)});
    return as_type(b, whole, c.input(Q).dtype());
  };
  const Masks masks = masks_of(b, c, q, keys.dim(2));
  const auto [result, scores] =
      attend(b, c, grouped(q), grouped(widen(b, keys)), grouped(as_type(b, values, q.dtype())),
             {grouped(masks.bias), grouped(masks.keep)});

  Value y = ungrouped(result);
  if (c.input(Q).rank() == 3) y = merge_heads(b, swap_axes(b, y, 1, 2));
  Results results{y, keys, values};
  if (scores) results.push_back(ungrouped(scores));
  return results;
}

}  // namespace

void register_attention(OpRegistry& r) {
  r.define(op::ScaledDotProductAttention)
      .shape(dot_product_attention_shape)
      .decompose(decompose_dot_product_attention);
  r.define(op::Attention).shape(attention_shape).decompose(decompose_attention);
}

}  // namespace plait
