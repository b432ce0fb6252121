// LinearAttention, and the CausalConvWithState that feeds it: layers that carry a state of fixed
// size from call to call.
#include "ops/nn/families.h"
#include "ops/nn/formulas.h"
#include "ops/nn/heads.h"
#include "ops/nn/scan_steps.h"

namespace plait {
namespace {

enum Input { Q, K, V, PastState, Decay, Beta };

bool is_gated(const Attributes& attrs) {
  return attrs[attr::update_rule].starts_with("gated");
}

bool is_delta(const Attributes& attrs) {
  return attrs[attr::update_rule].ends_with("delta");
}

void linear_attention_shape(ShapeContext& c) {
  const Attributes& attrs = c.attrs();
  c.set_dtype(1, c.dtype(c.has_input(PastState) ? PastState : Q));
  choice(attrs, attr::update_rule, {"linear", "gated", "delta", "gated_delta"});
  require(!is_gated(attrs) || c.has_input(Decay), "a gated update rule needs decay");
  require(!is_delta(attrs) || c.has_input(Beta), "a delta update rule needs beta");
  const int64_t heads = attrs[attr::kv_num_heads];
  const int64_t query_heads = attrs[attr::q_num_heads];
  require(heads > 0 && query_heads > 0 && query_heads % heads == 0,
          "{} query heads cannot share {} key heads", query_heads, heads);

  const Dims& q = shape_of_rank(c, Q, "q", 3);
  const Dim key_depth = head_depth(q[2], query_heads);
  const Dim value_depth = head_depth(shape_of_rank(c, V, "v", 3)[2], heads);
  const Dims state{q[0], heads, key_depth, value_depth};
  require_shape(c, K, "k", {q[0], q[1], key_depth * heads});
  require_shape(c, V, "v", {q[0], q[1], value_depth * heads});
  require_shape(c, PastState, "past_state", state);
  for (const Input input : {Decay, Beta}) {
    require_shape(c, input, input == Decay ? "decay" : "beta", {q[0], q[1], Dim::unknown()});
  }
  c.set_shape(0, {q[0], q[1], value_depth * query_heads});
  c.set_shape(1, state);
}

// S = exp(decay) * S; S += k^T (beta * (v - k S)), or without beta S += k^T v; y = q S.
// S is [batch, heads, key depth, value depth], and the slices hold rows.
Value linear_attention_step(Builder& b, Values& states, const Values& slices) {
  const Value &q = slices[0], &k = slices[1], &v = slices[2];
  const Value &retained = slices[3], &beta = slices[4];
  Value& state = states[0];
  if (retained) state = state * swap_axes(b, retained, 2, 3);
  const Value written = beta ? beta * (v - b.matmul(k, state)) : v;
  state = state + swap_axes(b, k, 2, 3) * written;
  return b.matmul(q, state);
}

Results decompose_linear_attention(Builder& b, const OpCall& c) {
  const int64_t heads = c.attrs[attr::kv_num_heads];
  const int64_t query_heads = c.attrs[attr::q_num_heads];
  // [batch, steps, packed] -> [steps, batch, groups, rows in a group, depth]
  const auto rows_of = [&](Input input, int64_t groups, int64_t rows = 1) {
    const Value x = split_heads(b, widen(b, c.input(input)), groups * rows);
    return swap_axes(b, reshape_to(b, x, {x.dim(0), x.dim(1), groups, rows, x.dim(3)}), 0, 1);
  };
  const Value q = rows_of(Q, heads, query_heads / heads);
  const Value k = rows_of(K, heads);
  const Value v = rows_of(V, heads);
  const Value retained = is_gated(c.attrs) ? b.exp(rows_of(Decay, heads)) : Value();
  Value beta;
  if (is_delta(c.attrs)) beta = b.unsqueeze(swap_axes(b, widen(b, c.input(Beta)), 0, 1), {3, 4});

  const Value past = c.input(PastState);
  const Dims state_shape{q.dim(1), heads, k.dim(4), v.dim(4)};
  Values states{past ? as_type(b, past, q.dtype()) : filled(b, state_shape, 0, q.dtype())};
  const Value read = scan_steps(b, states, {q, k, v, retained, beta}, false, linear_attention_step);

  const double scale = c.attrs[attr::scale];
  const Value y = scale != 0 ? read * scale : read / b.sqrt(size_as(b, k.dim(4), q.dtype()));
  const DType dtype = c.input(Q).dtype();
  return {as_type(b, merge_heads(b, swap_axes(b, y, 0, 1)), dtype),
          as_type(b, states[0], past ? past.dtype() : dtype)};
}

void causal_conv_shape(ShapeContext& c) {
  choice(c.attrs(), attr::activation, {"none", "silu", "swish"});
  const Dims& x = shape_of_rank(c, 0, "x", 3);
  const Dim taps = shape_of_rank(c, 1, "w", 3)[2];
  require(!provably_le(taps, 0), "w {} has an empty kernel", c.shape(1));
  const Dims state{x[0], x[1], taps - 1};
  require_shape(c, 1, "w", {x[1], 1, taps});
  require_shape(c, 2, "bias", {x[1]});
  require_shape(c, 3, "past_state", state);
  c.set_shape(0, x);
  c.set_shape(1, state);
}

Results decompose_causal_conv(Builder& b, const OpCall& c) {
  const Dims x = c.input(0).shape();
  const Dims w = c.input(1).shape();
  const DType dtype = c.input(0).dtype();
  const Dims state_shape{x[0], x[1], w[2] - 1};
  const Value past = c.input(3) ? c.input(3) : filled(b, state_shape, 0, dtype);
  const Value history = b.concat({past, c.input(0)}, 2);
  // Not a Conv, whose number of groups could not be symbolic. The windows are [N, C, taps, steps].
  const Value reads = b.unsqueeze(positions(b, w[2]), {1}) + positions(b, x[2]);
  const Value windows = b.gather(widen(b, history), reads, {.axis = 2});
  const Value weights = reshape_to(b, widen(b, c.input(1)), {w[0], w[2], 1});
  Value y = b.reduce_sum(windows * weights, {2}, {.keepdims = false});
  if (c.input(2)) y = y + per_channel(b, widen(b, c.input(2)), 3);
  if (c.attrs[attr::activation] != "none") y = b.swish(y);
  return {as_type(b, reshape_to(b, y, x), dtype), slice_axis(b, history, 2, x[2], history.dim(2))};
}

}  // namespace

void register_linear_attention(OpRegistry& r) {
  r.define(op::LinearAttention).shape(linear_attention_shape).decompose(decompose_linear_attention);
  r.define(op::CausalConvWithState).shape(causal_conv_shape).decompose(decompose_causal_conv);
}

}  // namespace plait
