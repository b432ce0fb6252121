// Convolutions of images in the layout of the tensor cores: cuda.Conv, with its epilogue, and its
// gradients. Exact float32, which does not use those, keeps ONNX's layout.
#include <variant>

#include "builder/scope.h"
#include "patterns/fusion/channels_last.h"
#include "patterns/fusion/epilogue.h"
#include "patterns/fusion/fused_ops.h"
#include "runtime/cuda/convolution.h"
#include "runtime/cuda/dnn.h"
#include "runtime/cuda/epilogue.h"
#include "runtime/cuda/images.h"
#include "runtime/cuda/op_handles.h"

namespace plait::cuda {
namespace {

void conv_shape(ShapeContext& c) {
  const auto operand = [&](int i) { return Fact(DType::Float32, channels_first(c.shape(i))); };
  finish_product_shape(
      c, channels_last(shape_by_rule(op::Conv, c.attrs(), {operand(Left), operand(Right)})));
}

// Of two axes, with even pads.
bool is_plain_window(const NodeRef& node) {
  const Ints pads = node.attrs().ints_or(attr::pads, Ints(4));
  return all_ranked_floats(node) && node.input(0).rank() == 4 &&
         !node.attrs()[attr::auto_pad].starts_with("SAME") && pads.size() == 4 &&
         pads[0] == pads[2] && pads[1] == pads[3] && pads[0] >= 0 && pads[1] >= 0;
}

Replacement lower(Rewriter& b, const NodeRef& node) {
  static const Op op = Op(op::cuda::Conv).shape(conv_shape);
  if (!is_plain_window(node)) return std::nullopt;
  const std::vector<Value> inputs = {to_channels_last(b, node.input(Left)),
                                     to_channels_last(b, node.input(Right)), node.input(Bias)};
  return to_channels_first(b, Scope::of(b).add(op, inputs, node.attrs()));
}

// The last input gives only its shape, and its Transpose is the one that the forward pass has.
Replacement lower_gradient(Rewriter& b, const NodeRef& node) {
  static const Op of_x = channels_last_op(op::cuda::ConvInputGrad, op::ConvInputGrad);
  static const Op of_w = channels_last_op(op::cuda::ConvWeightGrad, op::ConvWeightGrad);
  if (!is_plain_window(node)) return std::nullopt;
  std::vector<Value> inputs = node.inputs();
  for (Value& input : inputs) input = to_channels_last(b, input);
  const Op& op = node.is(op::ConvInputGrad) ? of_x : of_w;
  return to_channels_first(b, Scope::of(b).add(op, inputs, node.attrs()));
}

void conv_kernel(KernelContext& c) {
  const Convolution p = convolution_of(c.attrs(), kernels::Unknown::Y, c.input(Left),
                                       c.input(Right), c.output(), /*has_channels_last=*/true);
  const auto image = [](const Tensor& x) { return DnnOperand{x, {0, 3, 1, 2}}; };
  const Tensor bias = c.has_input(Bias) ? c.input(Bias).reshaped({1, 1, 1, p.y.dim(3)}) : Tensor();
  const DnnGraph::Operands operands = {image(p.x), image(p.w), image(bias),
                                       image(optional_input(c, Residual)), image(p.y)};
  using Way = std::variant<DnnGraph::Shared, ConvolutionSolver>;
  const Way& way = state_for_shapes<Way>(c, [&]() -> Way {
    const MapOp activation = activation_kind(c.attrs());
    const bool is_relu = activation == MapOp::Relu;
    if (p.x.size() > 0 && (is_relu || activation == MapOp::Copy)) {
      const DnnGraph::Shared fused =
          DnnGraph::convolution(p.unknown, operands, p.window, {.tf32 = true, .relu = is_relu});
      if (fused) return fused;
    }
    return ConvolutionSolver(p, /*tf32=*/true);
  });
  if (const auto* fused = std::get_if<DnnGraph::Shared>(&way)) return (*fused)->run(operands);
  std::get<ConvolutionSolver>(way).solve(p);
  apply_epilogue(c);
}

Replacement keep_what_cudnn_applies(Rewriter& b, const NodeRef& node) {
  if (activation_kind(node.attrs()) == MapOp::Relu) return std::nullopt;
  return split_epilogue(b, node, /*addends_too=*/false);
}

}  // namespace

void add_fused_convolution(Rules& rules) {
  rules.fusions.push_back({"channels-last", {op::Conv}, lower});
  rules.fusions.push_back(
      {"channels-last", {op::ConvInputGrad, op::ConvWeightGrad}, lower_gradient});
  add_channels_last_patterns(rules.fusions);
  rules.adaptations.push_back({kSplitEpilogue, {op::cuda::Conv}, keep_what_cudnn_applies});
  add_aligned(rules, op::cuda::Conv, conv_kernel);
}

}  // namespace plait::cuda
