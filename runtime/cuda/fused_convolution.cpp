// cuda.Conv: a convolution of images with constant weights, in the layout of the tensor cores, with
// its epilogue. Exact float32, which does not use those, keeps ONNX's layout.
#include "builder/scope.h"
#include "ops/tensor/strided_copy.h"
#include "patterns/fusion/channels_last.h"
#include "patterns/fusion/epilogue.h"
#include "patterns/fusion/fused_ops.h"
#include "runtime/cuda/dnn.h"
#include "runtime/cuda/dnn_graph.h"
#include "runtime/cuda/epilogue.h"
#include "runtime/cuda/op_handles.h"

namespace plait::cuda {
namespace {

void conv_shape(ShapeContext& c) {
  const auto operand = [&](int i) { return Fact(DType::Float32, channels_first(c.shape(i))); };
  finish_product_shape(
      c, channels_last(shape_by_rule(op::Conv, c.attrs(), {operand(Left), operand(Right)})));
}

Replacement lower(Rewriter& b, const NodeRef& node) {
  static const Op op = Op(op::cuda::Conv).shape(conv_shape);
  const Tensor* w = known_value(node.input(Right));
  const Ints pads = node.attrs().ints_or(attr::pads, Ints(4));
  if (!w || w->rank() != 4 || w->size() == 0 || !all_ranked_floats(node) ||
      node.attrs()[attr::auto_pad].starts_with("SAME") || pads.size() != 4 || pads[0] != pads[2] ||
      pads[1] != pads[3] || pads[0] < 0 || pads[1] < 0)
    return std::nullopt;
  const std::vector<Value> inputs = {to_channels_last(b, node.input(Left)),
                                     to_channels_last(b, node.input(Right)), node.input(Bias)};
  return to_channels_first(b, Scope::of(b).add(op, inputs, node.attrs()));
}

void conv_kernel(KernelContext& c) {
  Tensor& y = c.output();
  if (c.input(Left).size() == 0) {
    fill(y, zero_of(y.dtype()));
    return apply_epilogue(c);
  }
  const auto image = [](const Tensor& x) { return DnnOperand{x, {0, 3, 1, 2}}; };
  const Tensor bias = c.has_input(Bias) ? c.input(Bias).reshaped({1, 1, 1, y.dim(3)}) : Tensor();
  const DnnGraph::Operands whole = {image(c.input(Left)), image(c.input(Right)), image(bias),
                                    image(optional_input(c, Residual)), image(y)};
  const DnnGraph::Operands plain = {whole[Left], whole[Right], {}, {}, whole.back()};
  const auto& [graph, is_fused] = state_for_shapes<std::pair<DnnGraph::Shared, bool>>(c, [&] {
    const Window window = conv_window(c.attrs(), channels_first(c.input(Left).shape()),
                                      channels_first(c.input(Right).shape()));
    const MapOp activation = activation_kind(c.attrs());
    const bool is_relu = activation == MapOp::Relu;
    const DnnGraph::Shared fused = is_relu || activation == MapOp::Copy
                                       ? DnnGraph::convolution(whole, window, is_relu)
                                       : nullptr;
    return std::pair(fused ? fused : DnnGraph::convolution(plain, window, false), fused != nullptr);
  });
  require(graph != nullptr,
          "cuDNN has no engine for {} and {}; disable the pattern channels-last to run them",
          c.input(Left), c.input(Right));
  graph->run(is_fused ? whole : plain);
  if (!is_fused) apply_epilogue(c);
}

Replacement keep_what_cudnn_applies(Rewriter& b, const NodeRef& node) {
  if (activation_kind(node.attrs()) == MapOp::Relu) return std::nullopt;
  return split_epilogue(b, node, /*addends_too=*/false);
}

}  // namespace

void add_fused_convolution(Rules& rules) {
  rules.fusions.push_back({"channels-last", {op::Conv}, lower});
  add_channels_last_patterns(rules.fusions);
  rules.adaptations.push_back({kSplitEpilogue, {op::cuda::Conv}, keep_what_cudnn_applies});
  add_aligned(rules, op::cuda::Conv, conv_kernel);
}

}  // namespace plait::cuda
