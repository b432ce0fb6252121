// cpu.Conv: a convolution with constant weights, in channels-last layout, with an epilogue.
#include "runtime/cpu/convolution/convolution.h"

#include <algorithm>
#include <cmath>

#include "builder/scope.h"
#include "patterns/fusion/channels_last.h"
#include "patterns/fusion/epilogue.h"
#include "runtime/cpu/convolution/atrous_convolution.h"
#include "runtime/cpu/convolution/depthwise.h"
#include "runtime/cpu/convolution/direct_convolution.h"
#include "runtime/cpu/convolution/integer_depthwise.h"
#include "runtime/cpu/convolution/window_sweep.h"
#include "runtime/cpu/convolution/winograd_convolution.h"
#include "runtime/cpu/op_handles.h"
#include "runtime/cpu/product/operands.h"
#include "runtime/cpu/rules.h"

namespace plait::cpu {
namespace {

void conv_shape(ShapeContext& c) {
  const Fact x(DType::Float32, channels_first(c.shape(Left))), w(DType::Float32, c.shape(Right));
  c.set_dtype(0, DType::Float32);
  finish_product_shape(c, channels_last(shape_by_rule(op::Conv, c.attrs(), {x, w})));
}

const Op& conv_op() {
  static const Op op = Op(op::cpu::Conv).shape(conv_shape);
  return op;
}

Kernel depthwise_kernel(const DepthwiseFilters& filters, simd::MapFunction activation) {
  return [=](KernelContext& c) {
    const Tensor& x = c.input(Left);
    const auto& sweep = state_for_shapes<WindowSweep>(
        c, [&] { return WindowSweep(channels_last_window(c), x.dim(0), x.dim(-1)); });
    const Epilogue epilogue = epilogue_of(c, activation);
    sweep.run(x.data<float>(), [&](const simd::WindowRun& run) { filters.apply(run, epilogue); });
  };
}

Kernel integer_depthwise_kernel(const IntegerDepthwise& filters, simd::MapFunction activation) {
  return [=](KernelContext& c) {
    const auto& window = state_for_shapes<Window>(c, [&] { return channels_last_window(c); });
    filters.run(c.input(Left), left_zero_of(c), window, epilogue_of(c, activation));
  };
}

Kernel direct_kernel(const DirectConvolution& direct, simd::MapFunction activation) {
  return [=](KernelContext& c) {
    const Tensor& x = c.input(Left);
    const auto& image = state_for_shapes<ImagePatches>(
        c, [&] { return direct.patches_for(channels_last_window(c), x.dim(0), x.dtype()); });
    direct.run(image, x.raw(), left_zero_of(c), c.scratch(image.scratch_bytes()),
               epilogue_of(c, activation));
  };
}

Kernel make_conv_kernel(const NodeRef& node, std::vector<bool>& absorbed) {
  const Tensor& w = *known_value(node.input(Right));
  const WeightMatrix quantization = absorb_weights(node, absorbed);
  const int64_t groups = node.attrs()[attr::group];
  const simd::MapFunction activation = activation_of(node.attrs());
  if (DepthwiseFilters::suit(w, groups)) return depthwise_kernel(DepthwiseFilters(w), activation);
  if (IntegerDepthwise::suits(w, node.attrs()))
    return integer_depthwise_kernel({w, quantization, node.attrs()}, activation);
  if (AtrousConvolution::suits(w, node.attrs(), quantization.precision)) {
    return [activation, atrous = AtrousConvolution(w)](KernelContext& c) {
      auto* scratch = static_cast<float*>(c.scratch(2 * c.output().size() * sizeof(float)));
      atrous.run(c.input(Left), channels_last_window(c), scratch, epilogue_of(c, activation));
    };
  }
  const DirectConvolution direct(w, groups, quantization);
  Kernel directly = direct_kernel(direct, activation);
  if (!node.attrs().has(attr::winograd)) return directly;
  return [=, winograd = WinogradConvolution(w.astype(DType::Float32), direct,
                                            quantization.precision)](KernelContext& c) {
    if (!WinogradConvolution::pays(c.output().shape())) return directly(c);
    const Tensor& x = c.input(Left);
    winograd.run(x.data<float>(), x.dim(0), channels_last_window(c), epilogue_of(c, activation));
  };
}

Replacement use_winograd(Rewriter& b, const NodeRef& node) {
  // With fewer channels, the transforms cost what the multiplications save. With more, the larger
  // weights are worth their memory only if the image is known to be large enough.
  constexpr int64_t kFewestChannels = 32, kMostPairsUnlessSure = 256 * 256;
  const Tensor& w = *known_value(node.input(Right));
  const Attributes& attrs = node.attrs();
  const Ints ones{1, 1};
  if (attrs.has(attr::winograd) || !is_float(w.dtype())) return std::nullopt;
  if (w.rank() != 4 || w.dim(2) != 3 || w.dim(3) != 3) return std::nullopt;
  if (attrs.ints_or(attr::strides, ones) != ones || attrs.ints_or(attr::dilations, ones) != ones)
    return std::nullopt;
  if (attrs[attr::group] != 1 || std::min(w.dim(0), w.dim(1)) < kFewestChannels)
    return std::nullopt;
  Dims y = node.output().shape();
  if (!y[0].is_constant()) y[0] = 1;
  const bool pays = is_static(y) ? WinogradConvolution::pays(to_shape(y))
                                 : w.dim(0) * w.dim(1) <= kMostPairsUnlessSure;
  // Whole numbers, as in a quantised model, give exact sums, which must stay exact.
  const auto whole = [](float weight) { return weight == std::trunc(weight); };
  if (!pays) return std::nullopt;
  const Tensor floats = w.astype(DType::Float32);
  if (std::ranges::all_of(floats.values<float>(), whole)) return std::nullopt;
  return Scope::of(b).add(conv_op(), node.inputs(), Attributes(attrs).set(attr::winograd, true));
}

Replacement lower_conv(Rewriter& b, const NodeRef& node) {
  const Tensor* w = known_value(node.input(1));
  if (!all_ranked_floats(node) || !node.output().type().shape || !w || w->size() == 0)
    return std::nullopt;
  return convolve_channels_last(b, node.inputs(), node.attrs());
}

}  // namespace

Value convolve_channels_last(Builder& b, std::vector<Value> inputs, const Attributes& attrs) {
  inputs[Left] = to_channels_last(b, inputs[Left]);
  return to_channels_first(b, Scope::of(b).add(conv_op(), inputs, attrs));
}

void add_convolution(Rules& rules) {
  rules.lowered_ops.emplace_back(op::Conv);
  rules.fusions.push_back({"channels-last", {op::Conv}, lower_conv});
  rules.closing.push_back({"winograd", {op::cpu::Conv}, use_winograd});
  rules.kernels.push_back({op::cpu::Conv, make_conv_kernel});
}

}  // namespace plait::cpu
