// Products and activations that ONNX Runtime's optimiser has merged.
#include <algorithm>

#include "ops/contrib/families.h"
#include "ops/contrib/pieces.h"

namespace plait {
namespace {

Results exact_gelu(Builder& b, const OpCall& c) {
  return b.gelu(plus_optional(b, c.input(0), c.input(1)));
}

Results tanh_gelu(Builder& b, const OpCall& c) {
  return b.gelu(plus_optional(b, c.input(0), c.input(1)), {.approximate = "tanh"});
}

Results quick_gelu(Builder& b, const OpCall& c) {
  return b.op(op::Swish, c.inputs, c.attrs);
}

// With `batch_first`, the axis of rows comes before the batch axes.
Value as_matrices(Builder& b, const Value& x, bool batch_first, bool transposed) {
  if ((!batch_first && !transposed) || x.rank() < 2) return x;
  Ints order = axes_between(0, x.rank());
  if (batch_first) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  if (transposed) std::swap(order[x.rank() - 2], order[x.rank() - 1]);
  return b.transpose(x, order);
}

Results fused_matmul(Builder& b, const OpCall& c) {
  const Value product =
      b.matmul(as_matrices(b, c.input(0), c.attrs[attr::transBatchA], c.attrs[attr::transA]),
               as_matrices(b, c.input(1), c.attrs[attr::transBatchB], c.attrs[attr::transB]));
  return c.attrs[attr::alpha] == 1 ? product : product * c.attrs[attr::alpha];
}

Value activate(Builder& b, const Value& x, const Attributes& attrs, const Attributes& parameters) {
  if (!attrs.has(attr::activation)) return x;
  choice(attrs, attr::activation,
         {op::Elu, op::HardSigmoid, op::HardSwish, op::LeakyRelu, op::Relu, op::Selu, op::Sigmoid,
          op::Softplus, op::Softsign, op::Tanh, op::ThresholdedRelu});
  const std::string& op = attrs[attr::activation];
  return b.op(op, {x}, attributes_for(op, parameters));
}

Results fused_gemm(Builder& b, const OpCall& c) {
  Attributes parameters;
  for (const auto& [given, parameter] : {std::pair(attr::activation_alpha_float, attr::alpha),
                                         {attr::activation_beta_float, attr::beta},
                                         {attr::activation_gamma, attr::gamma}}) {
    if (c.attrs.has(given)) parameters.set(parameter, c.attrs[given]);
  }
  return activate(b, b.op(op::Gemm, c.inputs, attributes_for(op::Gemm, c.attrs)), c.attrs,
                  parameters);
}

Results fused_conv(Builder& b, const OpCall& c) {
  const Value convolved =
      b.op(op::Conv, {c.input(0), c.input(1), c.input(2)}, attributes_for(op::Conv, c.attrs));
  const Value y = plus_optional(b, convolved, c.input(3));
  const Floats given = value_or(c.attrs, attr::activation_params);
  if (c.attrs.has(attr::activation) && c.attrs[attr::activation] == op::Clip) {
    require(given.size() == 2, "Clip needs two activation_params, got {}", given);
    return b.clip(y, given[0], given[1]);
  }
  Attributes parameters;
  if (!given.empty()) parameters.set(attr::alpha, given[0]);
  if (given.size() > 1) parameters.set(attr::beta, given[1]);
  return activate(b, y, c.attrs, parameters);
}

}  // namespace

void register_contrib_fused(OpRegistry& r) {
  r.define(op::microsoft::Gelu).decompose(exact_gelu);
  r.define(op::microsoft::BiasGelu).decompose(exact_gelu);
  r.define(op::microsoft::FastGelu).decompose(tanh_gelu);
  r.define(op::microsoft::QuickGelu).decompose(quick_gelu);
  r.define(op::microsoft::FusedMatMul).decompose(fused_matmul);
  r.define(op::microsoft::FusedGemm).decompose(fused_gemm);
  r.define(op::microsoft::FusedConv).decompose(fused_conv);
}

}  // namespace plait
