// precision="bf16". Products and convolutions take and give bfloat16, between Casts. The Cast back
// to float32 then sinks past whatever can work on 16 bits, until it meets the next product.
// Softmax, losses, sums and the optimisers stop it, and a weight that is being trained is never
// rounded.
#include "runtime/cuda/narrowing.h"

#include <algorithm>
#include <cmath>

#include "builder/replay.h"
#include "builder/scope.h"
#include "patterns/fusion/elementwise.h"
#include "patterns/fusion/epilogue.h"
#include "patterns/fusion/fused_ops.h"
#include "patterns/fusion/translation.h"
#include "patterns/matching.h"
#include "patterns/op_handles.h"
#include "plait/op/shape_context.h"
#include "runtime/cuda/op_handles.h"
#include "runtime/cuda/rules.h"

namespace plait::cuda {
namespace {

bool is_float32(const Value& x) {
  return x && fact_of(x).is_tensor() && x.dtype() == DType::Float32;
}

bool was_narrow(const Value& x) {
  const std::optional<NodeRef> cast = is_float32(x) ? producer(x, op::Cast) : std::nullopt;
  return cast && cast->input(0).dtype() == DType::BFloat16;
}

Replacement compute_narrow(Rewriter& b, const NodeRef& node) {
  if (!is_float32(node.input(0)) || !is_float32(node.output())) return std::nullopt;
  std::vector<Value> inputs = node.inputs();
  // Batch normalisation keeps its parameters and statistics as they are.
  size_t count = node.is(op::BatchNormalization) ? 1 : inputs.size();
  if (node.is(op::BatchNormalizationGrad)) count = 2;
  for (Value& input : std::span(inputs).first(count)) {
    if (is_float32(input)) input = narrowed(b, input);
  }
  Results results = copy_node(b, node_of(node), inputs);
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = as_type(b, results[i], node.output(i).dtype());
  return results;
}

Replacement follow_first_input(Rewriter& b, const NodeRef& node) {
  const bool follows = node.is(op::Concat) ? std::ranges::all_of(node.inputs(), was_narrow)
                                           : was_narrow(node.input(0));
  return follows ? compute_narrow(b, node) : std::nullopt;
}

// Rounding would make the lowest float32, which masks are made of, an infinity.
bool is_moderate_constant(const Value& x) {
  const auto is_moderate = [](float number) { return std::abs(number) < 1e30f; };
  return known_value(x) && std::ranges::all_of(known_value(x)->values<float>(), is_moderate);
}

// It computes in float32, and reads and writes bfloat16.
Replacement follow_elementwise(Rewriter& b, const NodeRef& node) {
  std::vector<Value> inputs = node.inputs();
  const auto follows = [](const Value& x) {
    return !is_float32(x) || was_narrow(x) || is_moderate_constant(x);
  };
  if (!is_float32(node.output()) || std::ranges::none_of(inputs, was_narrow) ||
      !std::ranges::all_of(inputs, follows) || !is_fusable(node, kTarget))
    return std::nullopt;
  MapProgram program;
  const MapProgram::Register y = program.append(*program_of(node), [&](int i) {
    if (!was_narrow(node.input(i))) return program.input(i, node.input(i).dtype());
    inputs[i] = narrowed(b, node.input(i));
    return program.cast(program.input(i, DType::BFloat16), DType::Float32);
  });
  program.cast(y, DType::BFloat16);
  if (!kTarget.runs(program)) return std::nullopt;
  return b.cast(add_program(b, program, inputs, ops_within(node)), DType::Float32);
}

// Cast(Cast(x, float32), bfloat16) -> x.
Replacement cancel_casts(Rewriter& b, const NodeRef& cast) {
  if (cast.output().dtype() != DType::BFloat16 || !was_narrow(cast.input(0))) return std::nullopt;
  return narrowed(b, cast.input(0));
}

// Cast(a @ b, float32) -> a product that gives its sums as they are.
Replacement keep_product_wide(Rewriter& b, const NodeRef& cast) {
  const std::optional<NodeRef> product =
      was_narrow(cast.output()) ? b.sole_producer(cast.input(0), op::fused::MatMul) : std::nullopt;
  if (!product || product->input(Bias) || product->input(Residual) ||
      product->attrs().has(attr::activation))
    return std::nullopt;
  return Scope::of(b).add(op_of(*product), product->inputs(),
                          Attributes(product->attrs()).set(attr::dtype, DType::Float32));
}

// A sum, such as a bias's gradient, reads its terms in 16 bits.
Replacement sum_narrow_terms(Rewriter& b, const NodeRef& sum) {
  static const Op op = Op(op::cuda::WideSum).shape([](ShapeContext& c) {
    const std::optional<Fact> axes = c.has_input(1) ? std::optional(c.input(1)) : std::nullopt;
    c.set_shape(0,
                shape_by_rule(op::ReduceSum, c.attrs(), {Fact(DType::Float32, c.shape(0)), axes}));
  });
  if (!was_narrow(sum.input(0)) || !sum.output().type().shape) return std::nullopt;
  std::vector<Value> inputs = sum.inputs();
  inputs[0] = narrowed(b, inputs[0]);
  return Scope::of(b).add(op, inputs, sum.attrs());
}

}  // namespace

Value narrowed(Builder& b, const Value& x) {
  if (was_narrow(x)) return producer(x)->input(0);
  if (x && known_value(x)) return b.constant(known_value(x)->astype(DType::BFloat16));
  // So one Cast serves the readers of every shape.
  if (const std::optional<NodeRef> reshape = x ? producer(x, op::Reshape) : std::nullopt)
    return with_input(b, *reshape, 0, narrowed(b, reshape->input(0)));
  return x ? b.cast(x, DType::BFloat16) : x;
}

void add_narrowing(Rules& rules) {
  constexpr const char* kName = "precision";
  Strings arithmetic = activation_ops();
  arithmetic.insert(arithmetic.end(),
                    {op::Add, op::Sub, op::Mul, op::Where, op::GeluSlope, op::fused::Elementwise});
  rules.adaptations.insert(
      rules.adaptations.end(),
      {{kName,
        {op::fused::MatMul, op::cuda::Conv, op::Conv, op::ConvTranspose, op::ConvInputGrad,
         op::ConvWeightGrad, op::cuda::ConvInputGrad, op::cuda::ConvWeightGrad,
         op::microsoft::MatMulNBits, op::MatMulNBitsGrad},
        compute_narrow},
       {kName,
        {op::Reshape, op::Flatten, op::Squeeze, op::Unsqueeze, op::Transpose, op::Slice, op::Split,
         op::Concat, op::Expand, op::Gather, op::MaxPool, op::cuda::MaxPool, op::cuda::MaxPoolGrad,
         op::BatchNormalization, op::BatchNormalizationGrad, op::LayerNormalization,
         op::LayerNormalizationGrad, op::RMSNormalization},
        follow_first_input},
       {kName, arithmetic, follow_elementwise},
       {kName, {op::ReduceSum}, sum_narrow_terms},
       {kName, {op::Cast}, cancel_casts}});
  rules.closing.push_back({kName, {op::Cast}, keep_product_wide});
}

}  // namespace plait::cuda
