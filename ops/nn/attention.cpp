// ScaledDotProductAttention and ONNX's Attention, which both lower to FusedAttention.
#include <cmath>

#include "ops/nn/families.h"
#include "ops/nn/formulas.h"
#include "ops/nn/fused_attention.h"
#include "ops/nn/heads.h"

namespace plait {
namespace {

enum Input { Q, K, V, Bias, Keep };

void dot_product_attention_shape(ShapeContext& c) {
  c.set_shape(0, attention::output_shape(c, c.shape(Q), c.shape(K), c.shape(V)));
}

Results decompose_dot_product_attention(Builder& b, const OpCall& c) {
  return attention::attend(b, {c.input(Q), c.input(K), c.input(V), c.input(Bias), c.input(Keep)},
                           c.attrs);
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

// Keys beyond the end of the mask are left out.
void add_mask(Builder& b, Value mask, attention::Operands& operands) {
  const bool boolean = mask.dtype() == DType::Bool;
  if (!boolean) mask = as_type(b, mask, operands.q.dtype());
  const Dim keys = operands.k.dim(2);
  if (mask.rank() > 0 && mask.dim(-1) != keys) {
    const Value excluded = scalar(b, boolean ? 0 : -INFINITY, mask.dtype());
    mask = b.pad(mask, {0, max(keys - mask.dim(-1), 0)}, excluded, {-1});
  }
  (boolean ? operands.keep : operands.bias) = mask;
}

Results decompose_attention(Builder& b, const OpCall& c) {
  const Value q = widen(b, heads_of(b, c, Q, attr::q_num_heads));
  const Value keys = heads_of(b, c, K, attr::kv_num_heads, c.input(PastKey));
  const Value values = heads_of(b, c, V, attr::kv_num_heads, c.input(PastValue));
  attention::Operands operands{q, widen(b, keys), as_type(b, values, q.dtype())};
  if (c.input(Mask)) add_mask(b, c.input(Mask), operands);
  if (const Value lengths = c.input(KeyLengths))
    operands.lengths = reshape_to(b, as_type(b, lengths, DType::Int64), {q.dim(0), 1, 1, 1});
  if (c.attrs[attr::is_causal]) {
    // The queries follow the past, or in a cache of fixed size are the last of the valid keys.
    const Value past = c.input(PastKey);
    operands.offsets = operands.lengths && !past ? operands.lengths - q.dim(2)
                                                 : size_as(b, past ? past.dim(2) : 0, DType::Int64);
  }
  Attributes attrs = {{attr::grouped, true},
                      {attr::masked_to_zero, c.input(Mask) || c.input(KeyLengths)},
                      {attr::softcap, c.attrs[attr::softcap]}};
  if (c.attrs.has(attr::scale)) attrs.set(attr::scale, c.attrs[attr::scale]);

  const DType dtype = c.input(Q).dtype();
  Value y = as_type(b, attention::attend(b, operands, attrs), dtype);
  if (c.input(Q).rank() == 3) y = merge_heads(b, swap_axes(b, y, 1, 2));
  Results results{y, keys, values};
  if (c.output_count > std::ssize(results)) {
    const int64_t stage = c.attrs[attr::qk_matmul_output_mode];
    results.push_back(as_type(b, attention::score_stages(b, operands, attrs)[stage], dtype));
  }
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
