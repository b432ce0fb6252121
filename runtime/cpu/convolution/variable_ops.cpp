// cpu.VariableConv, cpu.ConvTranspose and cpu.ConvWeightGrad: the ops of VariableConvolution. The
// second is also the gradient of the input, if it is told the shape of its result.
#include <algorithm>

#include "builder/scope.h"
#include "patterns/fusion/channels_last.h"
#include "patterns/fusion/epilogue.h"
#include "runtime/cpu/convolution/variable_convolution.h"
#include "runtime/cpu/product/operands.h"
#include "runtime/cpu/rules.h"

namespace plait::cpu {
namespace {

constexpr int kLike = Residual + 1;

Fact image(const ShapeContext& c, int input) {
  return {DType::Float32, channels_first(c.shape(input))};
}

Fact weights(const ShapeContext& c, int input) {
  return {DType::Float32, c.shape(input)};
}

void variable_conv_shape(ShapeContext& c) {
  finish_product_shape(
      c, channels_last(shape_by_rule(op::Conv, c.attrs(), {image(c, Left), weights(c, Right)})));
}

void transpose_shape(ShapeContext& c) {
  const Fact x = image(c, Left), w = weights(c, Right);
  finish_product_shape(
      c, channels_last(c.has_input(kLike)
                           ? shape_by_rule(op::ConvInputGrad, c.attrs(), {x, w, image(c, kLike)})
                           : shape_by_rule(op::ConvTranspose, c.attrs(), {x, w})));
}

void weight_grad_shape(ShapeContext& c) {
  c.set_shape(
      0, shape_by_rule(op::ConvWeightGrad, c.attrs(), {image(c, 0), image(c, 1), weights(c, 2)}));
}

VariableConvolution convolution_of(const KernelContext& c, Window window) {
  return {std::move(window), c.input(0).dim(0), c.attrs()[attr::group],
          value_or(c.attrs(), attr::precision, DType::Float32), host_of(c)};
}

// A sum over nothing is zero.
bool finishes_if_empty(KernelContext& c, const Epilogue& epilogue) {
  if (c.input(0).size() > 0 && c.input(1).size() > 0 && c.output().size() > 0) return false;
  const int64_t size = c.output().size();
  std::fill_n(epilogue.floats(), size, 0.0f);
  if (size > 0)
    simd::finish({epilogue.y, epilogue.stride}, epilogue, size / epilogue.stride, epilogue.stride);
  return true;
}

void conv_kernel(KernelContext& c) {
  const Epilogue y = epilogue_of(c, activation_of(c.attrs()));
  if (finishes_if_empty(c, y)) return;
  convolution_of(c, channels_last_window(c)).output(c.input(Left).data<float>(), c.input(Right), y);
}

void transpose_kernel(KernelContext& c) {
  const Epilogue dx = epilogue_of(c, activation_of(c.attrs()));
  if (finishes_if_empty(c, dx)) return;
  const Tensor &dy = c.input(Left), &w = c.input(Right);
  const Window window = c.has_input(kLike)
                            ? conv_window(c.attrs(), channels_first(c.output().shape()), w.shape())
                            : transposed_window(c.attrs(), channels_first(dy.shape()), w.shape());
  convolution_of(c, window).input_gradient(dy.data<float>(), w, dx);
}

void weight_grad_kernel(KernelContext& c) {
  Tensor& dw = c.output();
  if (finishes_if_empty(c, {dw.raw(), 1})) return;
  const Tensor& x = c.input(1);
  convolution_of(c, conv_window(c.attrs(), channels_first(x.shape()), dw.shape()))
      .weight_gradient(c.input(0).data<float>(), x.data<float>(), dw);
}

Replacement lower(Rewriter& b, const NodeRef& node) {
  static const Op conv = Op(op::cpu::VariableConv).shape(variable_conv_shape);
  static const Op transpose = Op(op::cpu::ConvTranspose).shape(transpose_shape).shape_only(kLike);
  static const Op weight_grad = Op(op::cpu::ConvWeightGrad).shape(weight_grad_shape).shape_only(2);
  if (!all_ranked_floats(node) || !node.output().type().shape) return std::nullopt;
  std::vector<Value> inputs = node.inputs();
  inputs[0] = to_channels_last(b, inputs[0]);
  if (node.is(op::ConvWeightGrad)) {
    inputs[1] = to_channels_last(b, inputs[1]);
    return Scope::of(b).add(weight_grad, inputs, node.attrs());
  }
  if (node.is(op::ConvInputGrad))
    inputs = {inputs[0], inputs[1], {}, {}, to_channels_last(b, inputs[2])};
  return to_channels_first(
      b, Scope::of(b).add(node.is(op::Conv) ? conv : transpose, inputs, node.attrs()));
}

}  // namespace

void add_variable_convolution(Rules& rules) {
  const Strings ops{op::Conv, op::ConvTranspose, op::ConvInputGrad, op::ConvWeightGrad};
  rules.lowered_ops.insert(rules.lowered_ops.end(), ops.begin(), ops.end());
  rules.fusions.push_back({"channels-last", ops, lower});
  rules.add(op::cpu::VariableConv, conv_kernel);
  rules.add(op::cpu::ConvTranspose, transpose_kernel);
  rules.add(op::cpu::ConvWeightGrad, weight_grad_kernel);
}

}  // namespace plait::cpu
