// Self-attention in 16 bits, and its gradient, on cuDNN's fused kernels. cuDNN compiles one for
// each shape, which a cache that grows would make it do for each token: that is left to
// attention.cpp.
#include <cmath>

#include "builder/scope.h"
#include "ir/axes.h"
#include "ops/nn/fused_attention.h"
#include "ops/tensor/strided_copy.h"
#include "patterns/fusion/fused_ops.h"
#include "runtime/cuda/attention.h"
#include "runtime/cuda/dnn.h"
#include "runtime/cuda/dnn_graph.h"
#include "runtime/cuda/epilogue.h"
#include "runtime/cuda/narrowing.h"

namespace plait::cuda {
namespace {

using namespace attention;

// The inputs of cuda.SelfAttentionGrad after the bias.
enum { Output = Bias + 1, Statistics, Slope };

void self_attention_shape(ShapeContext& c) {
  const auto operand = [&](int i) { return ordered(c.shape(i), c.attrs(), kOrders[i]); };
  if (c.has_input(Slope)) {
    for (const int i : {Q, K, V}) c.set_shape(i, permuted(operand(i), kSwap));
    return;
  }
  const Dims q = operand(Q);
  c.set_shape(0, {q[0], q[2], q[1], operand(V)[3]});
  c.set_shape(1, {q[0], q[1], q[2], 1});
}

void self_attention_kernel(KernelContext& c) {
  const bool is_gradient = c.has_input(Slope);
  DnnGraph::Operands operands;
  for (const int i : {Q, K, V})
    operands.push_back({c.input(i), c.attrs().ints_or(kOrders[i], first_axes(4))});
  operands.push_back({optional_input(c, Bias)});
  operands.push_back({is_gradient ? c.input(Output) : c.output(0), kSwap});
  operands.push_back({is_gradient ? c.input(Statistics) : c.output(1)});
  if (is_gradient) {
    const Tensor &dy = c.input(Slope), &dv = c.output(V);
    // cuDNN refuses a lone token, whose weight is 1 whatever its score.
    if (dy.dim(1) == 1) {
      for (const int i : {Q, K}) fill(c.output(i), zero_of(dy.dtype()));
      const int64_t groups = dv.dim(0) * dv.dim(2), depth = dv.dim(3);
      return reduce(kernels::Combine::Sum, dy.reshaped({groups, dy.dim(2) / dv.dim(2), depth}),
                    {groups, 1, depth}, c.output(V));
    }
    for (const Tensor& x : {dy, c.output(Q), c.output(K), dv}) operands.push_back({x, kSwap});
  }
  const DnnGraph::Shared& graph = state_for_shapes<DnnGraph::Shared>(c, [&] {
    return DnnGraph::attention(operands, c.attrs()[attr::scale], c.attrs()[attr::is_causal]);
  });
  require(graph != nullptr,
          "cuDNN has no engine for {} and {}; disable the pattern fast-attention to run them",
          c.input(Q), c.input(K));
  graph->run(operands);
}

bool cudnn_takes(const NodeRef& node) {
  const Attributes& attrs = node.attrs();
  const Value q = node.input(Q), k = node.input(K), v = node.input(V);
  const auto is_head = [](const Value& x) {
    if (x.rank() != 4 || !x.dim(3).is_constant()) return false;
    return x.dim(3).value() > 0 && x.dim(3).value() <= 128 && x.dim(3).value() % 8 == 0;
  };
  // Adding a milder fill would not be the same as replacing a score by it.
  const bool has_plain_masks = (!node.input(Keep) || attrs[attr::fill] <= -1e9) &&
                               (!node.input(Offsets) || known_scalar(node.input(Offsets)) == 0) &&
                               !node.input(Lengths) && attrs[attr::local_window_size] <= 0;
  return is_head(q) && is_head(k) && is_head(v) && node.output().rank() == 4 && has_plain_masks &&
         !node.input(Sink) && attrs[attr::softcap] == 0 && node.output_count() <= DSink &&
         k.dim(2) == q.dim(2) && v.dim(2) == q.dim(2) && k.dim(1) == v.dim(1) &&
         node.output().dim(1) == q.dim(1) && (attrs[attr::grouped] || k.dim(1) == q.dim(1));
}

// The masks as one that is added, with a row for each query. Empty if there is none.
Value additive_mask(Builder& b, const NodeRef& node) {
  Value mask = node.input(Bias) ? as_type(b, node.input(Bias), DType::Float32) : Value();
  if (const Value keep = node.input(Keep)) {
    const Value hidden = b.where(keep, scalar(b, 0, DType::Float32), node.attrs()[attr::fill]);
    mask = mask ? mask + hidden : hidden;
  }
  const Dim tokens = node.input(K).dim(2);
  return mask ? b.expand(mask, Dims{1, 1, tokens, tokens}) : mask;
}

// Which queries see any key, as [samples, tokens, heads, 1]. Empty if the others need no zeros.
Value seeing_queries(Builder& b, const NodeRef& node, const Value& mask) {
  if (!mask || !(node.attrs()[attr::nan_to_zero] || node.attrs()[attr::masked_to_zero])) return {};
  Value seen = b.logical_not(b.equal(mask, -INFINITY));
  if (node.input(Offsets)) seen = b.trilu(seen, {}, {.upper = false});
  return b.transpose(b.reduce_max(seen, {3}), kSwap);
}

Replacement lower(Rewriter& b, const NodeRef& node, Precision precision) {
  static const Op forward = Op(op::cuda::SelfAttention).shape(self_attention_shape);
  static const Op backward = Op(op::cuda::SelfAttentionGrad).shape(self_attention_shape);
  const DType given = node.output().dtype();
  const bool narrows = given == DType::Float32 && precision == Precision::BFloat16;
  if ((!narrows && given != DType::Float16 && given != DType::BFloat16) || !cudnn_takes(node))
    return std::nullopt;
  const auto rounded = [&](const Value& x) {
    return narrows ? narrowed(b, x) : as_type(b, x, given);
  };

  const double depth = static_cast<double>(node.input(Q).dim(3).value());
  Attributes attrs{{attr::scale, value_or(node.attrs(), attr::scale, 1 / std::sqrt(depth))},
                   {attr::is_causal, static_cast<bool>(node.input(Offsets))}};
  std::vector<Value> inputs(Bias + 1);
  for (const int i : {Q, K, V}) {
    Value x = node.input(i);
    // The masks may have more samples.
    if (x.dim(0) != node.output().dim(0)) x = b.expand(x, Dims{node.output().dim(0), 1, 1, 1});
    inputs[i] = rounded(absorb_transpose(x, attrs, kOrders[i], 1).value_or(x));
  }
  const Value mask = additive_mask(b, node), seeing = seeing_queries(b, node, mask);
  // A finite floor survives the rounding, and keeps NaN out of a row that sees nothing.
  const double floor = given == DType::Float16 ? -6e4 : -1e30;
  if (mask) inputs[Bias] = rounded(b.max({mask, scalar(b, floor, DType::Float32)}));
  const auto cleared = [&](const Value& x) { return seeing ? b.where(seeing, x, 0) : x; };
  const auto restored = [&](const Value& x) { return b.transpose(as_type(b, x, given), kSwap); };

  // For the gradient, this merges with the forward pass's own node.
  const Results outputs = Scope::of(b).add(forward, inputs, attrs, {.outputs = 2});
  if (node.is(op::FusedAttention)) return restored(cleared(outputs[0]));
  const Value dy = cleared(rounded(b.transpose(node.input(OutputGrad), kSwap)));
  inputs.insert(inputs.end(), {outputs[0], outputs[1], dy});
  Results gradients = Scope::of(b).add(backward, inputs, attrs, {.outputs = 3});
  for (Value& gradient : gradients) gradient = restored(gradient);
  return gradients;
}

}  // namespace

void add_self_attention(Rules& rules, Precision precision) {
  rules.fusions.push_back(
      {"fast-attention",
       {op::FusedAttention, op::FusedAttentionGrad},
       [precision](Rewriter& b, const NodeRef& node) { return lower(b, node, precision); }});
  add_aligned(rules, op::cuda::SelfAttention, self_attention_kernel);
  add_aligned(rules, op::cuda::SelfAttentionGrad, self_attention_kernel);
}

}  // namespace plait::cuda
