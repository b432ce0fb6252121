// The rewrites that hand FusedAttention and its gradient to their kernels, and fold the transposes
// around them into the orders in which those read and write.
#include "builder/scope.h"
#include "patterns/matching.h"
#include "runtime/cpu/attention/kernels.h"

namespace plait::cpu {
namespace {

using namespace attention;

Dims operand_shape(const ShapeContext& c, Input i) {
  return ordered(c.shape(i), c.attrs(), kOperandOrders[i]);
}

Dims result_shape(const ShapeContext& c) {
  const Dims y = output_shape(c, operand_shape(c, Q), operand_shape(c, K), operand_shape(c, V));
  return ordered(y, c.attrs(), attr::y_order);
}

void gradient_shape(ShapeContext& c) {
  require(may_equal(c.shape(OutputGrad), result_shape(c)),
          "the gradient {} does not fit the result {}", c.shape(OutputGrad), result_shape(c));
  const std::array shapes =
      gradient_shapes(c, operand_shape(c, Q), operand_shape(c, K), operand_shape(c, V));
  for (int i = 0; i < c.output_count(); ++i)
    c.set_shape(i, i <= DV ? ordered(shapes[i], c.attrs(), kGradientOrders[i]) : shapes[i]);
}

void packed_shape(ShapeContext& c) {
  const Dims& sizes = c.shape(kNeededTokens);
  std::array<Dims, 3> padded;
  for (const Input i : {Q, K, V}) {
    padded[i] = operand_shape(c, i);
    std::tie(padded[i][0], padded[i][2]) = std::pair(sizes[0], sizes[1]);
  }
  Dims y = output_shape(c, padded[Q], padded[K], padded[V]);
  std::tie(y[0], y[2]) = std::pair(1, operand_shape(c, Q)[2]);
  c.set_shape(0, ordered(y, c.attrs(), attr::y_order));
}

// A node for a kernel, with the outputs of `like`.
Results add_flash(Builder& b, const NodeRef& like, const std::vector<Value>& inputs,
                  const Attributes& attrs) {
  static const Op forward =
      Op(op::cpu::FlashAttention).shape([](ShapeContext& c) { c.set_shape(0, result_shape(c)); });
  static const Op backward = Op(op::cpu::FlashAttentionGrad).shape(gradient_shape);
  return Scope::of(b).add(like.output_count() == 1 ? forward : backward, inputs, attrs,
                          {like.output_count(), node_of(like).name});
}

Replacement lower_attention(Rewriter& b, const NodeRef& node) {
  if (!is_ranked_float(node.output())) return std::nullopt;
  return add_flash(b, node, node.inputs(), node.attrs());
}

Replacement read_transposes_in_place(Rewriter& b, const NodeRef& node) {
  std::vector<Value> inputs = node.inputs();
  Attributes attrs = node.attrs();
  for (const Input i : {Q, K, V})
    inputs[i] = absorb_transpose(inputs[i], attrs, kOperandOrders[i], 2).value_or(inputs[i]);
  if (node.input(OutputGrad) && !attrs.has(attr::y_order)) {
    // y_order leads to the stored form, and not away from it.
    if (const std::optional<Value> dy =
            absorb_transpose(inputs[OutputGrad], attrs, attr::y_order, 1)) {
      inputs[OutputGrad] = *dy;
      attrs.set(attr::y_order, inverse_order(attrs[attr::y_order]));
    }
  }
  if (inputs == node.inputs()) return std::nullopt;
  return add_flash(b, node, inputs, attrs);
}

// Transpose(attention) -> attention that writes each head where the transpose would put it.
Replacement write_transposed(Rewriter& b, const NodeRef& transpose) {
  const std::optional<NodeRef> source =
      b.sole_producer(transpose.input(0), op::cpu::FlashAttention);
  if (!source) return std::nullopt;
  const int rank = transpose.output().rank();
  const Ints order =
      permuted(source->attrs().ints_or(attr::y_order, first_axes(rank)), permutation_of(transpose));
  if (order.back() != rank - 1) return std::nullopt;
  return add_flash(b, *source, source->inputs(),
                   Attributes(source->attrs()).set(attr::y_order, order));
}

// The gradient of an operand that is read transposed is about to be transposed back. Written in the
// operand's own order, it is followed by two transposes that cancel.
Replacement write_gradients_as_stored(Rewriter& b, const NodeRef& node) {
  Attributes attrs = node.attrs();
  std::vector<int> changed;
  for (const Input i : {Q, K, V}) {
    const Ints order = value_or(attrs, kOperandOrders[i]);
    const int rank = node.output(i).rank();
    if (std::ssize(order) != rank || order.back() != rank - 1 || attrs.has(kGradientOrders[i]))
      continue;
    attrs.set(kGradientOrders[i], inverse_order(order));
    changed.push_back(i);
  }
  if (changed.empty()) return std::nullopt;
  Results results = add_flash(b, node, node.inputs(), attrs);
  for (const int i : changed) results[i] = b.transpose(results[i], attrs[kOperandOrders[i]]);
  return results;
}

}  // namespace

Value add_packed_attention(Builder& b, const NodeRef& padded, std::vector<Value> inputs,
                           const Value& needed) {
  static const Op op = Op(op::cpu::PackedAttention).shape(packed_shape);
  inputs.resize(kNeededTokens);
  inputs.push_back(needed);
  return Scope::of(b).add(op, inputs, padded.attrs(), {.name = node_of(padded).name});
}

void add_attention(Rules& rules) {
  const Strings flash = {op::cpu::FlashAttention, op::cpu::FlashAttentionGrad};
  rules.lowered_ops.emplace_back(op::ScaledDotProductAttention);
  rules.fusions.push_back(
      {"fast-attention", {op::FusedAttention, op::FusedAttentionGrad}, lower_attention});
  rules.fusions.push_back({"transposes-as-views", flash, read_transposes_in_place});
  rules.fusions.push_back({"transposes-as-views", {op::Transpose}, write_transposed});
  rules.fusions.push_back(
      {"transposes-as-views", {op::cpu::FlashAttentionGrad}, write_gradients_as_stored});
  rules.add(op::cpu::FlashAttention, attention_kernel);
  rules.add(op::cpu::FlashAttentionGrad, attention_gradient_kernel);
  rules.add(op::cpu::PackedAttention, packed_attention_kernel);
  add_cache_write(rules);
  add_rotation(rules);
}

}  // namespace plait::cpu
