// The rewrites that take what follows the int32 sums of an 8-bit product into its epilogue.
#include <cmath>

#include "builder/scope.h"
#include "patterns/fusion/epilogue.h"
#include "patterns/fusion/translation.h"
#include "patterns/matching.h"
#include "runtime/cpu/elementwise/quantization.h"
#include "runtime/cpu/quantized/rules.h"

namespace plait::cpu {
namespace {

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
  if (!quantizes_plainly(quantize)) return std::nullopt;
  // The change of layout of a single pixel is a Reshape.
  const std::optional<NodeRef> reshape = b.sole_producer(quantize.input(0), op::Reshape);
  const std::optional<NodeRef> product = integer_product(b, reshape.value_or(quantize).input(0));
  if (!product) return std::nullopt;
  const Value zero =
      quantize.input(2) ? quantize.input(2) : scalar(b, 0, quantize.output().dtype());
  const Results codes = extended(b, *product, ResultScale, {quantize.input(1), zero});
  return reshape ? with_input(b, *reshape, 0, codes) : codes;
}

// As Epilogue::requantizes(), with nothing after that yet.
bool ends_by_requantizing(const NodeRef& product) {
  const MapOp activation = activation_of(product.attrs()).op;
  if (activation != MapOp::Copy && activation != MapOp::Clamp) return false;
  if (product.input(Residual) || product.input(ResultAddend) || product.attrs().has(attr::table))
    return false;
  return product.input(ResultScale) && known_scalar(product.input(ResultScale));
}

// Quantize(Clip(Dequantize(product) + Dequantize(other))) -> the product with an addend. The Clip,
// or Relu, may be absent.
Replacement fuse_addend(Rewriter& b, const NodeRef& quantize) {
  const std::optional<Quantization> result = known_quantization(quantize);
  if (!result || !b.used_once(quantize.input(0))) return std::nullopt;
  std::optional<NodeRef> add = producer(quantize.input(0));
  MapFunction bounds{MapOp::Clamp, -INFINITY, INFINITY};
  if (const std::optional<MapFunction> activation =
          add ? activation_function(*add) : std::nullopt) {
    bounds = *activation;
    add = b.sole_producer(add->input(0), op::Add);
  }
  if (!add || !add->is(op::Add) || bounds.op != MapOp::Clamp) return std::nullopt;
  for (const auto& [value, other] : both_orders(*add)) {
    const std::optional<NodeRef> first = b.sole_producer(value, op::DequantizeLinear);
    const std::optional<NodeRef> second = producer(other, op::DequantizeLinear);
    if (!first || !second || value.shape() != other.shape()) continue;
    const std::optional<NodeRef> product = integer_product(b, first->input(0));
    const std::optional<Quantization> own = known_quantization(*first);
    const std::optional<Quantization> added = known_quantization(*second);
    if (!product || !ends_by_requantizing(*product) || !own || !added) continue;
    const DType dtype = quantize.output().dtype();
    if (first->input(0).dtype() != dtype || second->input(0).dtype() != dtype) continue;
    if (known_scalar(product->input(ResultScale)) != own->scale ||
        known_scalar(product->input(ResultZero)) != own->zero - sign_flip(dtype))
      continue;
    std::vector<Value> inputs = product->inputs();
    inputs.resize(ResultAddend + 1);
    inputs[ResultAddend] = second->input(0);
    const Floats addition{added->scale, result->scale,     bounds.alpha,
                          bounds.beta,  1.0 * added->zero, 1.0 * result->zero};
    return Scope::of(b).add(op_of(*product), inputs,
                            Attributes(product->attrs()).set(attr::addition, addition),
                            {.name = node_of(*product).name});
  }
  return std::nullopt;
}

Replacement fuse_lookup(Rewriter& b, const NodeRef& lookup) {
  const std::optional<NodeRef> product = integer_product(b, lookup.input(0));
  if (!product || product->attrs().has(attr::table)) return std::nullopt;
  if (lookup.output().dtype() != lookup.input(0).dtype()) return std::nullopt;
  return Scope::of(b).add(
      op_of(*product), product->inputs(),
      Attributes(product->attrs()).set(attr::table, lookup.attrs()[attr::table]),
      {.name = node_of(*product).name});
}

}  // namespace

void add_integer_epilogues(Rules& rules) {
  rules.fusions.push_back({"fuse-bias", {op::Add}, fuse_bias});
  rules.fusions.push_back({"fuse-scale", {op::Mul}, fuse_scale});
  rules.fusions.push_back({"fuse-quantize", {op::QuantizeLinear}, fuse_quantize});
  rules.fusions.push_back({"fuse-residual", {op::QuantizeLinear}, fuse_addend});
  // Only once tables have been composed.
  rules.closing.push_back({"fuse-activation", {op::cpu::Lookup}, fuse_lookup});
}

}  // namespace plait::cpu
