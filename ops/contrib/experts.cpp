// A mixture of experts: a router sends each token to k two-layer networks, and mixes their results.
#include "ops/contrib/experts.h"

#include <cmath>

#include "ops/contrib/families.h"
#include "ops/contrib/pieces.h"

namespace plait {
namespace {

enum Input { X, RouterLogits, RouterWeights = 14 };
/// In the file's words, fc1, fc2 and fc3.
enum Layer { Up, Down, Linear };
constexpr std::string_view kLayerNames[] = {"fc1", "fc2", "fc3"};

void require_dims(const Value& x, Layer layer, std::string_view what, const Dims& expected) {
  require(may_equal(x.shape(), expected), "the {} of {} must be {}, got {}", what,
          kLayerNames[layer], expected, x.shape());
}

ExpertLayer quantized_layer(Builder& b, const OpCall& c, Layer index) {
  constexpr int kFirstZeroPoints = 11;
  constexpr AttributeHandle<int64_t> kOwnBits[] = {
      attr::fc1_expert_weight_bits, attr::fc2_expert_weight_bits, attr::fc3_expert_weight_bits};
  ExpertLayer layer{c.input(2 + 3 * index), c.input(3 + 3 * index),
                    c.input(kFirstZeroPoints + index)};
  layer.bits = c.attrs[c.attrs.has(kOwnBits[index]) ? kOwnBits[index] : attr::expert_weight_bits];
  require(layer.bits == 2 || layer.bits == 4 || layer.bits == 8,
          "the experts' weights must have 2, 4 or 8 bits, got {}", layer.bits);
  require(static_cast<bool>(layer.scales), "{} has no scales", kLayerNames[index]);
  const Dim experts = layer.weights.dim(0), outputs = layer.weights.dim(1);
  const Dim inputs = layer.weights.dim(2) * (8 / layer.bits);
  const int64_t block_size = c.attrs[attr::block_size];
  const bool has_blocks = block_size > 0 && layer.scales.rank() == 3;
  layer.block_size = has_blocks ? Dim(block_size) : inputs;
  const Dim blocks = has_blocks ? ceil_div(inputs, block_size) : Dim(1);
  require(may_equal(blocks * layer.block_size, inputs),
          "{} takes {} inputs, which are no whole blocks of {}", kLayerNames[index], inputs,
          block_size);
  const auto by_block = [&](const Value& x) { return x.rank() == 2 ? b.unsqueeze(x, {2}) : x; };
  require_dims(by_block(layer.scales), index, "scales", {experts, outputs, blocks});
  if (!layer.zero_points) return layer;
  require_dims(layer.zero_points, index, "zero points",
               {experts, outputs, ceil_div(blocks * layer.bits, 8)});
  return layer;
}

struct Routing {
  /// Both [tokens, k].
  Value chosen, weights;
};

// Phi-3.5-MoE's router. Each of two choices is weighted by a softmax over the logits near to it.
Routing sparse_mixer(Builder& b, Value logits) {
  constexpr double kNearness = 0.02;
  const Value nothing = filled(b, {}, -INFINITY, logits.dtype());
  std::vector<Value> chosen, weights;
  for (int turn = 0; turn < 2; ++turn) {
    const Value best = b.reduce_max(logits, {1});
    const Value is_far = b.greater((best - logits) / b.max({b.abs(logits), best}), kNearness);
    chosen.push_back(b.argmax(logits, {.axis = 1}));
    weights.push_back(b.reduce_max(b.softmax(b.where(is_far, nothing, logits)), {1}));
    logits = b.where(b.equal(positions(b, logits.dim(1)), chosen.back()), nothing, logits);
  }
  return {b.concat(chosen, 1), b.concat(weights, 1)};
}

Routing route(Builder& b, const OpCall& c, const Value& logits, bool is_quantized) {
  const int64_t k = c.attrs[attr::k];
  const Dim experts = logits.dim(1);
  require(k > 0 && (!experts.is_constant() || k <= experts.value()),
          "k must be from 1 to the number of experts, {}, got {}", experts, k);
  if (c.attrs[attr::use_sparse_mixer]) {
    require(k == 2, "the sparse mixer needs k = 2, got {}", k);
    return sparse_mixer(b, logits);
  }
  const Results best = b.op(op::TopK, {logits, b.constant(Tensor({1}, Ints{k}))});
  const Value& chosen = best[1];
  const auto of_chosen = [&](const Value& x) { return b.gather_elements(x, chosen, {.axis = 1}); };
  const bool normalizes = c.attrs[attr::normalize_routing_weights];
  if (const Value given = is_quantized ? c.input(RouterWeights) : Value()) {
    require(may_equal(given.shape(), logits.shape()), "router_weights must be {}, got {}",
            logits.shape(), given.shape());
    const Value weights = of_chosen(as_type(b, given, logits.dtype()));
    if (!normalizes) return {chosen, weights};
    const Value total = b.reduce_sum(weights, {1});
    return {chosen, b.where(b.equal(total, 0), weights, weights / total)};
  }
  // ONNX Runtime's QMoE takes the softmax of the chosen logits, whatever the attribute says.
  return {chosen, normalizes || is_quantized ? b.softmax(best[0]) : of_chosen(b.softmax(logits))};
}

Value swiglu(Builder& b, const Attributes& attrs, Value gate, Value linear) {
  const auto swish = [&](const Value& x) {
    return b.swish(x, {.alpha = attrs[attr::activation_alpha_float]});
  };
  if (attrs.has(attr::swiglu_limit) && std::isfinite(attrs[attr::swiglu_limit])) {
    const double limit = attrs[attr::swiglu_limit];
    linear = b.clip(linear, -limit, limit);
    gate = attrs[attr::swiglu_limit_after_activation] ? b.clip(swish(gate), {}, limit)
                                                      : swish(b.clip(gate, {}, limit));
  } else {
    gate = swish(gate);
  }
  const double beta = attrs[attr::activation_beta_float];
  return gate * (beta == 0 ? linear : linear + beta);
}

// `linear` is fc3's result, if there is one.
Value activate(Builder& b, const Attributes& attrs, Value x, Value linear) {
  enum { Relu, Gelu, Silu, Identity, SquaredRelu, SwiGlu, GeGlu };
  const int kind = choice(attrs, attr::activation_type,
                          {"relu", "gelu", "silu", "identity", "relu2", "swiglu", "geglu"});
  if (kind >= SwiGlu && !linear) {
    // Early files have the halves interleaved without saying so.
    const int64_t fusion = attrs[attr::swiglu_fusion];
    require(0 <= fusion && fusion <= 2, "swiglu_fusion must be 0, 1 or 2, got {}", fusion);
    const Dim half = ceil_div(x.dim(2), 2);
    require(may_equal(half * 2, x.dim(2)), "fc1 must have an even number of outputs, got {}",
            x.dim(2));
    const int axis = fusion == 2 ? 2 : 3;
    const Value halves = reshape_to(
        b, x, fusion == 2 ? Dims{x.dim(0), x.dim(1), 2, half} : Dims{x.dim(0), x.dim(1), half, 2});
    x = pick(b, halves, axis, 0);
    linear = pick(b, halves, axis, 1);
  }
  if (kind == SwiGlu) return swiglu(b, attrs, x, linear);
  if (kind == Relu || kind == SquaredRelu) x = b.relu(x);
  if (kind == SquaredRelu) x = x * x;
  if (kind == Gelu || kind == GeGlu) x = b.gelu(x, {.approximate = "tanh"});
  if (kind == Silu) x = b.swish(x);
  return linear ? x * linear : x;
}

template <bool IsQuantized>
Results mixture_of_experts(Builder& b, const OpCall& c) {
  return mix_experts(b, c, IsQuantized,
                     [&](const Value& x, const Value& chosen, const ExpertLayer& layer) {
                       return multiply_by_every_expert(b, x, chosen, layer);
                     });
}

}  // namespace

Value multiply_by_every_expert(Builder& b, const Value& x, const Value& chosen,
                               const ExpertLayer& layer) {
  const Dim experts = layer.weights.dim(0), outputs = layer.weights.dim(1);
  const Value w = reshape_to(b, layer.weights, {experts * outputs, layer.weights.dim(2)});
  Value all;
  if (layer.bits) {
    const Dim inputs = w.dim(1) * (8 / layer.bits);
    if (!inputs.is_constant() || !w.dim(0).is_constant())
      throw NotYetKnown("the shape of the experts is known only at run time");
    all = b.op(op::microsoft::MatMulNBits,
               {x, w, as_type(b, layer.scales, x.dtype()), layer.zero_points},
               {{attr::K, inputs.value()},
                {attr::N, w.dim(0).value()},
                {attr::bits, layer.bits},
                {attr::block_size, layer.block_size.value()}});
  } else {
    all = b.matmul(x, b.transpose(as_type(b, w, x.dtype()), {1, 0}));
  }
  // Row r of x has the results of all experts in the rows from r * experts on.
  const Dim rows = x.dim(0) * x.dim(1);
  const Value firsts =
      reshape_to(b, positions(b, rows), {x.dim(0), x.dim(1)}) * size_as(b, experts, DType::Int64);
  return b.gather(reshape_to(b, all, {rows * experts, outputs}), firsts + chosen);
}

Value mix_experts(Builder& b, const OpCall& c, bool is_quantized, const ExpertProduct& product) {
  if (is_quantized) {
    choice(c.attrs, attr::quant_type_string, {"int"});
    require(c.attrs[attr::weights_prepacked] != 1, "the weights are laid out for another device");
  }
  const DType dtype = c.input(X).dtype();
  const DType real = dtype == DType::Float64 ? dtype : DType::Float32;
  const Dims shape = c.input(X).shape();
  require(shape.size() == 2 || shape.size() == 3, "x must have 2 or 3 axes, got {}", shape);
  const Dim tokens = shape.size() == 2 ? shape[0] : shape[0] * shape[1];
  const int per_layer = is_quantized ? 3 : 2;
  require_rank(c.input(2), "the weights of fc1", 3);
  require_rank(c.input(RouterLogits), "router_logits", 2);
  const Dim experts = c.input(2).dim(0);
  require(may_equal(c.input(RouterLogits).shape(), {tokens, experts}),
          "router_logits must be {}, got {}", Dims{tokens, experts}, c.input(RouterLogits).shape());
  const Value logits = reshape_to(b, as_type(b, c.input(RouterLogits), real), {tokens, experts});
  const Routing routing = route(b, c, logits, is_quantized);

  const auto apply = [&](Layer index, const Value& x) {
    const Value weights = c.input(2 + per_layer * index),
                bias = c.input(1 + per_layer * (index + 1));
    if (!weights) return Value();
    require_rank(weights, "the experts' weights", 3);
    const ExpertLayer layer = is_quantized ? quantized_layer(b, c, index) : ExpertLayer{weights};
    const Dim outputs = index == Down ? shape.back() : weights.dim(1);
    require_dims(weights, index, "weights",
                 {experts, outputs, layer.bits ? ceil_div(x.dim(2) * layer.bits, 8) : x.dim(2)});
    const Value y = product(x, routing.chosen, layer);
    if (!bias) return y;
    require_dims(bias, index, "bias", {experts, outputs});
    return y + b.gather(as_type(b, bias, real), routing.chosen);
  };
  const Value x = reshape_to(b, as_type(b, c.input(X), real), {tokens, 1, shape.back()});
  const Value hidden = apply(Up, x), linear = apply(Linear, x);
  const Value results = apply(Down, activate(b, c.attrs, hidden, linear));
  const Value mixed = b.matmul(b.unsqueeze(routing.weights, {1}), results);
  return as_type(b, reshape_to(b, mixed, shape), dtype);
}

void register_contrib_experts(OpRegistry& r) {
  r.define(op::microsoft::MoE).decompose(mixture_of_experts<false>);
  r.define(op::microsoft::QMoE).decompose(mixture_of_experts<true>);
}

}  // namespace plait
