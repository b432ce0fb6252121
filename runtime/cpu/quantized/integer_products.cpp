// The rewrites that give 8-bit products to fused.MatMul and cpu.Conv, and that take what follows
// their int32 sums into the epilogue.
#include "builder/scope.h"
#include "ir/axes.h"
#include "patterns/fusion/epilogue.h"
#include "patterns/fusion/matmul.h"
#include "patterns/matching.h"
#include "patterns/op_handles.h"
#include "runtime/cpu/convolution/convolution.h"
#include "runtime/cpu/elementwise/quantization.h"
#include "runtime/cpu/op_handles.h"
#include "runtime/cpu/rules.h"

namespace plait::cpu {
namespace {

// MatMulInteger and ConvInteger, if the first operand has one zero point, and the weights are
// constant, with one zero point or one for each column of the result.
Replacement lower_integer_product(Rewriter& b, const NodeRef& node) {
  const Value a = node.input(0), w = node.input(1), a_zero = node.input(2), w_zero = node.input(3);
  const bool is_conv = node.is(op::ConvInteger);
  if (!is_byte(a) || !is_byte(w) || !known_value(w) || known_value(w)->size() == 0)
    return std::nullopt;
  if (!is_conv && w.rank() != 2) return std::nullopt;
  if (a_zero && !(is_one_number(a_zero) && a_zero.dtype() == a.dtype())) return std::nullopt;
  if (w_zero && !(known_value(w_zero) && w_zero.dtype() == w.dtype())) return std::nullopt;
  if (w_zero && !is_one_number(w_zero) && w_zero.shape() != Dims{w.dim(is_conv ? 0 : 1)})
    return std::nullopt;
  const std::vector<Value> inputs{a, w, {}, {}, a_zero, w_zero};
  if (is_conv) return convolve_channels_last(b, inputs, node.attrs());
  return Scope::of(b).add(fused_matmul_op(), inputs);
}

// What the first two inputs of a float32 product were dequantised from.
struct QuantizedOperands {
  Value a, a_zero, w, w_zero;
  /// The product of their scales: a scalar, or a vector along the columns.
  Value scale;
};

// Nothing, unless they would suit lower_integer_product.
std::optional<QuantizedOperands> quantized_operands(Builder& b, const NodeRef& product,
                                                    int columns_axis) {
  enum { X, XScale, XZero };
  // Deeper sums of products of 255 * 255 would overflow.
  constexpr int64_t kDeepest = 33'000;
  const std::optional<NodeRef> a = producer(product.input(0), op::DequantizeLinear);
  const std::optional<NodeRef> w = producer(product.input(1), op::DequantizeLinear);
  if (!a || !w || !dequantizes_plainly(*a)) return std::nullopt;
  const Tensor* weights = known_value(w->input(X));
  if (!weights || !is_byte(w->input(X)) || !is_ranked_float(w->input(XScale))) return std::nullopt;
  if (weights->size() > kDeepest * weights->dim(columns_axis)) return std::nullopt;
  if (w->input(XZero) && w->input(XZero).dtype() != weights->dtype()) return std::nullopt;
  const auto lies_along_columns = [&] {
    return w->attrs()[attr::block_size] == 0 &&
           normalize_axis(w->attrs()[attr::axis], weights->rank()) == columns_axis;
  };
  if (!dequantizes_plainly(*w) && !lies_along_columns()) return std::nullopt;
  const auto flat = [&](const Value& x) {
    return x && is_one_number(x) ? reshape_to(b, x, {}) : x;
  };
  return QuantizedOperands{a->input(X), flat(a->input(XZero)), w->input(X), flat(w->input(XZero)),
                           flat(a->input(XScale)) * flat(w->input(XScale))};
}

// Dequantize(a) @ Dequantize(w) -> Cast(MatMulInteger(a, w)) * both scales.
Replacement multiply_before_dequantizing(Rewriter& b, const NodeRef& node) {
  const Attributes& attrs = node.attrs();
  const bool is_gemm = node.is(op::Gemm), transposed = is_gemm && attrs[attr::transB];
  if (is_gemm && (attrs[attr::transA] || attrs[attr::alpha] != 1 || attrs[attr::beta] != 1))
    return std::nullopt;
  if (node.input(1).rank() != 2) return std::nullopt;
  const std::optional<QuantizedOperands> q = quantized_operands(b, node, transposed ? 0 : 1);
  if (!q) return std::nullopt;
  const Value w = transposed ? b.transpose(q->w, {1, 0}) : q->w;
  const Value y =
      b.cast(b.matmul_integer(q->a, w, q->a_zero, q->w_zero), DType::Float32) * q->scale;
  return node.input(2) ? y + node.input(2) : y;
}

// Conv(Dequantize(x), Dequantize(w)) -> Cast(ConvInteger(x, w)) * both scales.
Replacement convolve_before_dequantizing(Rewriter& b, const NodeRef& conv) {
  const std::optional<QuantizedOperands> q = quantized_operands(b, conv, 0);
  if (!q) return std::nullopt;
  Ints along_channels(q->w.rank() - 1, 1);
  along_channels[0] = -1;
  const Value sums = b.op(op::ConvInteger, {q->a, q->w, q->a_zero, q->w_zero}, conv.attrs());
  const Value y = b.cast(sums, DType::Float32) * b.reshape(q->scale, along_channels);
  return conv.input(2) ? y + b.reshape(conv.input(2), along_channels) : y;
}

// The product of bytes that makes the value, if nothing else reads it.
std::optional<NodeRef> integer_product(const Rewriter& b, const Value& value) {
  const std::optional<NodeRef> node = b.used_once(value) ? producer(value) : std::nullopt;
  const bool is_product = node && is_any_of(*node, {op::fused::MatMul, op::cpu::Conv});
  return is_product && is_byte(node->input(Left)) ? node : std::nullopt;
}

// The product, with more inputs from `position` on.
Results extended(Builder& b, const NodeRef& product, ProductInput position,
                 const std::vector<Value>& more) {
  std::vector<Value> inputs = product.inputs();
  inputs.resize(position);
  inputs.insert(inputs.end(), more.begin(), more.end());
  return Scope::of(b).add(op_of(product), inputs, product.attrs(), {.name = node_of(product).name});
}

// One number, or one for each position along the last axis of the result.
bool spans_columns(const Value& value, const Value& result) {
  if (!value.type().shape || value.rank() > result.rank()) return false;
  return is_one_number(value) ||
         (value.dim(-1) == result.dim(-1) && product(value.shape()) == result.dim(-1));
}

Replacement fuse_bias(Rewriter& b, const NodeRef& add) {
  if (add.output().dtype() != DType::Int32) return std::nullopt;
  for (const auto& [value, bias] : both_orders(add)) {
    const std::optional<NodeRef> product = integer_product(b, value);
    if (product && !product->input(IntegerBias) && spans_columns(bias, value))
      return extended(b, *product, IntegerBias, {bias});
  }
  return std::nullopt;
}

// Cast(product) * scale -> the product with that scale.
Replacement fuse_scale(Rewriter& b, const NodeRef& mul) {
  if (!is_ranked_float(mul.output())) return std::nullopt;
  for (const auto& [value, scale] : both_orders(mul)) {
    const std::optional<NodeRef> cast = b.sole_producer(value, op::Cast);
    const std::optional<NodeRef> product = cast ? integer_product(b, cast->input(0)) : std::nullopt;
    if (product && !product->input(SumScale) && spans_columns(scale, value))
      return extended(b, *product, SumScale, {scale});
  }
  return std::nullopt;
}

Replacement fuse_quantize(Rewriter& b, const NodeRef& quantize) {
  const std::optional<NodeRef> product = integer_product(b, quantize.input(0));
  if (!product || !quantizes_plainly(quantize)) return std::nullopt;
  const Value zero =
      quantize.input(2) ? quantize.input(2) : scalar(b, 0, quantize.output().dtype());
  return extended(b, *product, ResultScale, {quantize.input(1), zero});
}

}  // namespace

void add_integer_products(Rules& rules) {
  rules.lowered_ops.insert(rules.lowered_ops.end(), {op::MatMulInteger, op::QLinearMatMul,
                                                     op::ConvInteger, op::QLinearConv});
  rules.opening.push_back({"integer-matmul", {op::MatMul, op::Gemm}, multiply_before_dequantizing});
  rules.opening.push_back({"integer-convolution", {op::Conv}, convolve_before_dequantizing});
  rules.fusions.push_back({"integer-matmul", {op::MatMulInteger}, lower_integer_product});
  rules.fusions.push_back({"integer-convolution", {op::ConvInteger}, lower_integer_product});
  rules.fusions.push_back({"fuse-bias", {op::Add}, fuse_bias});
  rules.fusions.push_back({"fuse-scale", {op::Mul}, fuse_scale});
  rules.fusions.push_back({"fuse-quantize", {op::QuantizeLinear}, fuse_quantize});
}

}  // namespace plait::cpu
