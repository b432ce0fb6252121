// Ops on 16-bit floats run on the float32 kernels, between Casts. That is what the reference
// kernels do too: compute in float32, and round once. Between two such ops, only the rounding
// stays.
#include <algorithm>

#include "builder/replay.h"
#include "builder/scope.h"
#include "patterns/fusion/elementwise.h"
#include "patterns/fusion/matmul.h"
#include "patterns/matching.h"
#include "runtime/cpu/convolution/convolution.h"
#include "runtime/cpu/product/packing.h"
#include "runtime/cpu/rules.h"

namespace plait::cpu {
namespace {

bool is_half(const Value& value) {
  return value && (value.dtype() == DType::Float16 || value.dtype() == DType::BFloat16);
}

Replacement compute_in_float32(Rewriter& b, const NodeRef& node) {
  if (!is_half(node.output())) return std::nullopt;
  std::vector<Value> inputs = node.inputs();
  for (Value& input : inputs) {
    if (is_half(input)) input = b.cast(input, DType::Float32);
  }
  Results results = copy_node(b, node_of(node), inputs);
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = as_type(b, results[i], node.output(i).dtype());
  return results;
}

// The same for a product, but constant weights stay as they are if a weight format holds them. A
// matrix may also have been cast to float32 in the file.
Replacement multiply_by_narrow_weights(Rewriter& b, const NodeRef& node) {
  const DType dtype = node.output().dtype();
  const bool is_conv = node.is(op::Conv);
  std::vector<Value> inputs = node.inputs();
  const std::optional<NodeRef> cast = producer(inputs[1], op::Cast);
  const Value w = cast && dtype == DType::Float32 && !is_conv ? cast->input(0) : inputs[1];
  if (!is_half(w) || !known_value(w) || known_value(w)->size() == 0) return std::nullopt;
  if (!format_for({.values = {.dtype = w.dtype()}}) || !node.output().type().shape)
    return std::nullopt;
  if (!is_conv && w.rank() != 2) return std::nullopt;
  inputs[1] = w;
  for (size_t i = 0; i < inputs.size(); i += 2) {
    if (inputs[i]) inputs[i] = as_type(b, inputs[i], DType::Float32);
  }
  const std::optional<Value> y =
      is_conv ? convolve_channels_last(b, inputs, node.attrs()) : add_fused_matmul(b, node, inputs);
  if (!y) return std::nullopt;
  return as_type(b, *y, dtype);
}

// The Cast from float32 that makes the value.
std::optional<NodeRef> narrowing_of(const Value& value) {
  const std::optional<NodeRef> cast = is_half(value) ? producer(value, op::Cast) : std::nullopt;
  return cast && cast->input(0).dtype() == DType::Float32 ? cast : std::nullopt;
}

// Light ops follow, where an input was in float32 just before.
Replacement continue_in_float32(Rewriter& b, const NodeRef& node) {
  const auto was_narrowed = [](const Value& input) { return narrowing_of(input).has_value(); };
  return std::ranges::any_of(node.inputs(), was_narrowed) ? compute_in_float32(b, node)
                                                          : std::nullopt;
}

// op(Cast(x)) -> Cast(op(x)), for an op that only moves elements.
Replacement narrow_later(Rewriter& b, const NodeRef& node) {
  const std::optional<NodeRef> cast = narrowing_of(node.input(0));
  if (!cast || !b.used_once(node.input(0))) return std::nullopt;
  return with_input(b, *cast, 0, with_input(b, node, 0, cast->input(0)));
}

// The value in float32, if it was that before a Cast and a few Transposes and Reshapes.
std::optional<Value> rounded_in_float32(Rewriter& b, const Value& half, int moves_left = 4) {
  if (const std::optional<NodeRef> cast = narrowing_of(half)) {
    MapProgram rounding;
    rounding.apply(half.dtype() == DType::Float16 ? MapOp::RoundToFloat16 : MapOp::RoundToBFloat16,
                   rounding.input(0, DType::Float32));
    return add_program(b, rounding, {cast->input(0)}, {op::Cast, op::Cast});
  }
  const std::optional<NodeRef> move = b.used_once(half) ? producer(half) : std::nullopt;
  if (!move || moves_left == 0 || !is_any_of(*move, {op::Transpose, op::Reshape}))
    return std::nullopt;
  const std::optional<Value> wide = rounded_in_float32(b, move->input(0), moves_left - 1);
  if (!wide) return std::nullopt;
  return with_input(b, *move, 0, *wide)[0];
}

// Cast(Cast(x, half), float32) -> Round(x).
Replacement only_round(Rewriter& b, const NodeRef& cast) {
  if (!is_half(cast.input(0)) || cast.output().dtype() != DType::Float32) return std::nullopt;
  const std::optional<Value> rounded = rounded_in_float32(b, cast.input(0));
  if (!rounded) return std::nullopt;
  return *rounded;
}

}  // namespace

void add_widening(Rules& rules) {
  rules.opening.push_back(
      {"compute-in-float32", {op::MatMul, op::Gemm, op::Conv}, multiply_by_narrow_weights});
  rules.fusions.push_back(
      {"compute-in-float32",
       {op::MatMul, op::Gemm, op::Conv, op::ConvTranspose, op::FusedAttention,
        op::FusedAttentionGrad, op::RotaryEmbedding, op::Softmax, op::LayerNormalization, op::Gelu},
       compute_in_float32});
  rules.fusions.push_back({"compute-in-float32",
                           {op::Add, op::Sub, op::Mul, op::Div, op::Relu, op::Sigmoid, op::Tanh,
                            op::Erf, op::Sqrt, op::MaxPool},
                           continue_in_float32});
  rules.fusions.push_back({"compute-in-float32", {op::Reshape}, narrow_later});
  rules.fusions.push_back({"compute-in-float32", {op::Cast}, only_round});
}

}  // namespace plait::cpu
