// Attention with its projection, its quantised form, and MultiHeadAttention.
#include <cmath>

#include "ops/contrib/families.h"
#include "ops/contrib/pieces.h"
#include "ops/nn/cache_write.h"
#include "ops/nn/fused_attention.h"

namespace plait {
namespace {

/// q, k and v are [batch, heads, length, depth]. The others may be absent.
struct Heads {
  Value q;
  Value k;
  Value v;
  Value padding_mask;
  Value bias;
  /// How many of the keys come from earlier calls: an int64 scalar.
  Value past_length;
  /// Set if k and v are a cache of fixed size: how many of its steps count.
  Value used_length;
};

// The cache after the new steps. With a past length it has a fixed size, and they go there.
Value extended(Builder& b, const Value& past, const Value& steps, const Value& fixed_start) {
  const int axis = steps.rank() - 2;
  if (!fixed_start) return b.concat({past, steps}, axis);
  return write_cache(b, past, steps, b.expand(fixed_start, Dims{steps.dim(0)}), {}, axis);
}

Value as_length(Builder& b, const Value& length) {
  return length ? reshape_to(b, as_type(b, length, DType::Int64), {}) : length;
}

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
  const auto fitted = [&](const Value& mask) {
    return heads.used_length ? fitted_to_keys(b, mask, heads.k.dim(2)) : mask;
  };
  if (!heads.padding_mask) return fitted(heads.bias);
  const Value penalty = scalar(b, attrs[attr::mask_filter_value], heads.q.dtype());
  return plus_optional(b, fitted(b.where(unpadded_keys(b, heads), 0, penalty)), fitted(heads.bias));
}

Value attend(Builder& b, const Heads& heads, const Attributes& attrs) {
  attention::Operands operands{heads.q, heads.k, heads.v, total_bias(b, heads, attrs)};
  if (attrs[attr::unidirectional]) operands.offsets = heads.past_length;
  operands.lengths = heads.used_length;
  return from_heads(b, attention::attend(b, operands, with_given_scale({}, attrs)));
}

// As GPT-NeoX has it: feature i of the first half pairs with that of the second, and they turn by
// position / 10000^(i / pairs).
void rotate_queries_and_keys(Builder& b, Heads& heads, const Attributes& attrs) {
  const int64_t stated = value_or(attrs, attr::rotary_embedding_dim);
  const int64_t rotated = stated != 0 ? stated : to_shape({heads.q.dim(3)})[0];
  require(rotated > 0 && !provably_less(heads.q.dim(3), rotated),
          "rotary_embedding_dim must lie in [1, {}], got {}", heads.q.dim(3), rotated);
  const Value exponents = positions(b, rotated / 2, DType::Float64) * (-2.0 / rotated);
  const Value places = b.cast(positions(b, heads.q.dim(2)) + heads.past_length, DType::Float64);
  const Value angles = b.unsqueeze(places, {0, 2}) * b.exp(exponents * std::log(10000.0));
  const DType dtype = heads.q.dtype();
  const Value cos = as_type(b, b.cos(angles), dtype), sin = as_type(b, b.sin(angles), dtype);
  for (Value* x : {&heads.q, &heads.k})
    *x = b.rotary_embedding(*x, cos, sin, {}, {.rotary_embedding_dim = rotated});
}

// `projected` has q, k and v side by side; `past` has the keys and the values stacked.
Results attend_to_self(Builder& b, const OpCall& c, const Value& projected, const Value& past,
                       const Value& past_length, Heads heads) {
  require_rank(projected, "x", 3);
  const Ints widths = value_or(c.attrs, attr::qkv_hidden_sizes);
  require(widths.empty() || widths.size() == 3, "qkv_hidden_sizes needs 3 sizes, got {}", widths);
  const Dims sizes = widths.empty() ? Dims(3, projected.dim(2) / 3) : to_dims(widths);
  const Results parts = b.split(projected, sizes, {.axis = 2});
  const int64_t count = c.attrs[attr::num_heads];
  heads.q = to_heads(b, parts[0], count);
  heads.k = to_heads(b, parts[1], count);
  heads.v = to_heads(b, parts[2], count);

  if (past) require_rank(past, "past", 5);
  const bool is_fixed = past && c.attrs[attr::past_present_share_buffer];
  require(!is_fixed || past_length, "past_present_share_buffer needs the input past_length");
  const Value fixed_start = is_fixed ? as_length(b, past_length) : Value();
  heads.past_length = is_fixed ? fixed_start : size_as(b, past ? past.dim(3) : 0, DType::Int64);
  if (is_fixed) heads.used_length = fixed_start + heads.k.dim(2);
  if (c.attrs[attr::do_rotary]) rotate_queries_and_keys(b, heads, c.attrs);
  if (!past && c.output_count == 1) return attend(b, heads, c.attrs);

  Value present = b.concat({b.unsqueeze(heads.k, {0}), b.unsqueeze(heads.v, {0})}, 0);
  if (past) {
    present = extended(b, past, present, fixed_start);
    heads.k = b.gather(present, 0);
    heads.v = b.gather(present, 1);
  }
  return {attend(b, heads, c.attrs), present};
}

Results projecting_attention(Builder& b, const OpCall& c) {
  enum { X, Weights, Bias, Mask, Past, AttentionBias, PastLength };
  const Value projected = plus_optional(b, b.matmul(c.input(X), c.input(Weights)), c.input(Bias));
  return attend_to_self(b, c, projected, c.input(Past), c.input(PastLength),
                        {.padding_mask = c.input(Mask), .bias = c.input(AttentionBias)});
}

Results quantized_attention(Builder& b, const OpCall& c) {
  enum { X, Weights, Bias, XScale, WeightScale, Mask, XZero, WeightZero, Past };
  const Value projected = b.op(op::microsoft::MatMulIntegerToFloat,
                               {c.input(X), c.input(Weights), c.input(XScale), c.input(WeightScale),
                                c.input(XZero), c.input(WeightZero), c.input(Bias)});
  return attend_to_self(b, c, projected, c.input(Past), {}, {.padding_mask = c.input(Mask)});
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

// In a beam search, `sources` [batch, beams, steps] says whose cache has each step of the past.
Value along_beams(Builder& b, const Value& cache, const Value& sources, const Value& past_length) {
  require_rank(sources, "cache_indirection", 3);
  const Dim beams = sources.dim(1), keys = cache.dim(2);
  const Value own = b.reshape(positions(b, cache.dim(0)), {-1, 1, 1, 1});
  const Value beam = reshape_to(b, fitted_to_keys(b, as_type(b, sources, DType::Int64), keys),
                                {cache.dim(0), 1, keys, 1});
  const Value is_past = b.less(b.unsqueeze(positions(b, keys), {1}), past_length);
  const Value rows = b.where(is_past, own - b.mod(own, beams) + beam, own);
  return b.gather_elements(cache, b.expand(rows, cache.shape()), {.axis = 0});
}

Results multi_head_attention(Builder& b, const OpCall& c) {
  enum { Mask = 4, AttentionBias, PastKey, PastValue, PastLength, Indirection };
  const Value past = c.input(PastKey);
  require(!past == !c.input(PastValue), "past_key and past_value go together");
  Heads heads = separate_heads(b, c);
  heads.padding_mask = c.input(Mask);
  heads.bias = c.input(AttentionBias);
  if (past) require_rank(past, "past_key", 4);
  const Value fixed_start = past ? as_length(b, c.input(PastLength)) : Value();
  heads.past_length = fixed_start ? fixed_start : size_as(b, past ? past.dim(2) : 0, DType::Int64);
  if (fixed_start) heads.used_length = fixed_start + heads.k.dim(2);
  if (past) {
    heads.k = extended(b, past, heads.k, fixed_start);
    heads.v = extended(b, c.input(PastValue), heads.v, fixed_start);
  }
  Results results = {Value(), heads.k, heads.v};
  if (fixed_start && c.input(Indirection)) {
    for (Value* cache : {&heads.k, &heads.v})
      *cache = along_beams(b, *cache, c.input(Indirection), fixed_start);
  }
  results[0] = attend(b, heads, c.attrs);
  if (c.output_count > std::ssize(results)) {
    const attention::Operands operands{heads.q, heads.k, heads.v, total_bias(b, heads, c.attrs)};
    const Value scores = attention::score_stages(b, operands, with_given_scale({}, c.attrs))[2];
    const Value used = heads.used_length;
    results.push_back(used ? b.slice(scores, {0}, b.reshape(used, {1}), {3}) : scores);
  }
  return results;
}

}  // namespace

void register_contrib_attention(OpRegistry& r) {
  r.define(op::microsoft::Attention).decompose(projecting_attention);
  r.define(op::microsoft::QAttention).decompose(quantized_attention);
  r.define(op::microsoft::MultiHeadAttention).decompose(multi_head_attention);
}

}  // namespace plait
