// Attention with its projection, its quantised form, and MultiHeadAttention.
#include "ops/contrib/families.h"
#include "ops/contrib/pieces.h"

namespace plait {
namespace {

/// q, k and v are [batch, heads, length, depth]. The others may be absent.
struct Heads {
  Value q;
  Value k;
  Value v;
  Value padding_mask;
  Value bias;
  /// How many of the keys come from earlier calls.
  Dim past_length = 0;

  void prepend_past(Builder& b, const Value& past_k, const Value& past_v) {
    past_length = past_k.dim(2);
    k = b.concat({past_k, k}, 2);
    v = b.concat({past_v, v}, 2);
  }
};

// Which keys count, as [batch, 1, queries or 1, keys]. A mask either has a flag for each key, or is
// a vector: each sample's end, and then perhaps each sample's start.
Value unpadded_keys(Builder& b, const Heads& heads) {
  const Value mask = as_type(b, heads.padding_mask, DType::Int64);
  require(mask.rank() >= 1 && mask.rank() <= 3, "the mask needs 1 to 3 axes, got {}", mask.type());
  if (mask.rank() == 3) return b.unsqueeze(b.greater(mask, 0), {1});
  if (mask.rank() == 2) return b.unsqueeze(b.greater(mask, 0), {1, 2});
  const Value bounds = b.reshape(mask, {-1, heads.q.dim(0), 1, 1, 1});
  const Value start_or_zero = b.reduce_sum(b.slice(bounds, {1}, {2}), {0}, {.keepdims = false});
  const Value key = positions(b, heads.k.dim(2));
  return b.logical_and(b.less(key, b.gather(bounds, 0)), b.greater_or_equal(key, start_or_zero));
}

// Padding is not left out but weighed down, so a sample that is all padding gives no NaN.
Value total_bias(Builder& b, const Heads& heads, const Attributes& attrs) {
  if (!heads.padding_mask) return heads.bias;
  const DType dtype = heads.q.dtype();
  const Value penalty = scalar(b, attrs[attr::mask_filter_value], dtype);
  return plus_optional(b, b.where(unpadded_keys(b, heads), 0, penalty), heads.bias);
}

Value attend(Builder& b, const Heads& heads, const Attributes& attrs) {
  Value keep;
  if (attrs[attr::unidirectional]) {
    const Value last_seen = b.add(positions(b, heads.q.dim(2)), heads.past_length);
    keep = b.less_or_equal(positions(b, heads.k.dim(2)), b.unsqueeze(last_seen, {1}));
  }
  return from_heads(
      b, b.scaled_dot_product_attention(heads.q, heads.k, heads.v, total_bias(b, heads, attrs),
                                        keep, {.scale = given_scale(attrs)}));
}

// `projected` has q, k and v side by side; `past` has the keys and the values stacked.
Results attend_to_self(Builder& b, const OpCall& c, const Value& projected, const Value& past,
                       Heads heads) {
  for (const auto& option : {attr::do_rotary, attr::past_present_share_buffer}) {
    require(!c.attrs[option], "{} is not supported", option);
  }
  require_rank(projected, "x", 3);
  const Ints widths = value_or(c.attrs, attr::qkv_hidden_sizes);
  require(widths.empty() || widths.size() == 3, "qkv_hidden_sizes needs 3 sizes, got {}", widths);
  const Dims sizes = widths.empty() ? Dims(3, projected.dim(2) / 3) : to_dims(widths);
  const Results parts = b.split(projected, sizes, {.axis = 2});
  const int64_t count = c.attrs[attr::num_heads];
  heads.q = to_heads(b, parts[0], count);
  heads.k = to_heads(b, parts[1], count);
  heads.v = to_heads(b, parts[2], count);
  if (past) heads.prepend_past(b, b.gather(past, 0), b.gather(past, 1));
  const Value y = attend(b, heads, c.attrs);
  if (c.output_count == 1) return y;
  return {y, b.concat({b.unsqueeze(heads.k, {0}), b.unsqueeze(heads.v, {0})}, 0)};
}

Results attention(Builder& b, const OpCall& c) {
  enum { X, Weights, Bias, Mask, Past, AttentionBias };
  const Value projected = plus_optional(b, b.matmul(c.input(X), c.input(Weights)), c.input(Bias));
  return attend_to_self(b, c, projected, c.input(Past),
                        {.padding_mask = c.input(Mask), .bias = c.input(AttentionBias)});
}

Results quantized_attention(Builder& b, const OpCall& c) {
  enum { X, Weights, Bias, XScale, WeightScale, Mask, XZero, WeightZero, Past };
  const Value projected = b.op(op::microsoft::MatMulIntegerToFloat,
                               {c.input(X), c.input(Weights), c.input(XScale), c.input(WeightScale),
                                c.input(XZero), c.input(WeightZero), c.input(Bias)});
  return attend_to_self(b, c, projected, c.input(Past), {.padding_mask = c.input(Mask)});
}

// q, k and v come apart, or some are packed as [batch, length, heads, parts, depth]. Keys and
// values of rank 4 were prepared by an earlier call, and have their bias already.
Heads separate_heads(Builder& b, const OpCall& c) {
  enum { Q, K, V, Bias };
  std::vector<Value> parts = {c.input(Q), c.input(K), c.input(V)};
  int first_packed = V + 1;  // none
  if (!c.input(V)) first_packed = K;
  if (!c.input(K)) first_packed = Q;
  for (int i = first_packed; i <= V; ++i) {
    const Value packed = c.input(first_packed);
    require_rank(packed, "an input that packs several of q, k and v", 5);
    parts[i] = reshape_to(b, b.gather(packed, i - first_packed, {.axis = 3}),
                          {packed.dim(0), packed.dim(1), packed.dim(2) * packed.dim(4)});
  }
  Dim offset = 0;
  for (Value& part : parts) {
    if (part.rank() == 4) continue;
    const Dim end = offset + part.dim(-1);
    if (c.input(Bias)) part = part + b.slice(c.input(Bias), {offset}, {end});
    offset = end;
    part = to_heads(b, part, c.attrs[attr::num_heads]);
  }
  return {parts[Q], parts[K], parts[V]};
}

Results multi_head_attention(Builder& b, const OpCall& c) {
  enum { Mask = 4, AttentionBias, PastKey, PastValue, PastLength };
  require(std::ssize(c.inputs) <= PastLength, "a cache of fixed size is not supported");
  require(!c.input(PastKey) == !c.input(PastValue), "past_key and past_value go together");
  Heads heads = separate_heads(b, c);
  heads.padding_mask = c.input(Mask);
  heads.bias = c.input(AttentionBias);
  if (c.input(PastKey)) heads.prepend_past(b, c.input(PastKey), c.input(PastValue));
  Results results = {attend(b, heads, c.attrs), heads.k, heads.v};
  if (c.output_count > std::ssize(results)) {
    const Value scores = attention_scores(b, heads.q, heads.k, given_scale(c.attrs));
    results.push_back(plus_optional(b, scores, total_bias(b, heads, c.attrs)));
  }
  return results;
}

}  // namespace

void register_contrib_attention(OpRegistry& r) {
  r.define(op::microsoft::Attention).decompose(attention);
  r.define(op::microsoft::QAttention).decompose(quantized_attention);
  r.define(op::microsoft::MultiHeadAttention).decompose(multi_head_attention);
}

}  // namespace plait
