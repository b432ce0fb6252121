// cpu.Conv: a convolution with constant weights, in channels-last layout, with an epilogue.
#include <algorithm>
#include <cmath>

#include "builder/scope.h"
#include "patterns/fusion/epilogue.h"
#include "runtime/cpu/convolution/depthwise.h"
#include "runtime/cpu/convolution/direct_convolution.h"
#include "runtime/cpu/convolution/window_sweep.h"
#include "runtime/cpu/convolution/winograd_convolution.h"
#include "runtime/cpu/layout/channels_last.h"
#include "runtime/cpu/rules.h"

namespace plait::cpu {
namespace {

void conv_shape(ShapeContext& c) {
  const Fact x(DType::Float32, channels_first(c.shape(Left))), w(DType::Float32, c.shape(Right));
  finish_product_shape(c, channels_last(shape_by_rule("Conv", c.attrs(), {x, w})));
}

const Op& conv_op() {
  static const std::string signature = message(
      "cpu.Conv<float32>(x, w, bias?, residual?; winograd: bool?, bfloat16: bool?, {}) -> y",
      kEpilogueAttributes);
  static const Op op = with_attributes_of("Conv", Op(signature)).shape(conv_shape);
  return op;
}

Kernel depthwise_kernel(const Tensor& w, simd::MapFunction activation) {
  return [filters = DepthwiseFilters(w, activation)](KernelContext& c) {
    const Tensor& x = c.input(Left);
    const auto& sweep = state_for_shapes<WindowSweep>(
        c, [&] { return WindowSweep(channels_last_window(c), x.dim(0), x.dim(-1)); });
    const float *bias = floats_or_null(c, Bias), *residual = floats_or_null(c, Residual);
    float* y = c.output().data<float>();
    sweep.run(x.data<float>(), y, [&](const simd::WindowRun& run) {
      filters.apply(run, bias, residual ? residual + (run.y - y) : nullptr);
    });
  };
}

Kernel product_kernel(const DirectConvolution& direct, int64_t groups,
                      simd::MapFunction activation) {
  return [=](KernelContext& c) {
    const Tensor& x = c.input(Left);
    const auto& image = state_for_shapes<ImagePatches>(
        c, [&] { return ImagePatches(channels_last_window(c), x.dim(0), x.dim(-1), groups); });
    auto* padded = static_cast<float*>(c.scratch(image.padded_size() * sizeof(float)));
    direct.run(image, image.source(x.data<float>(), padded), floats_or_null(c, Bias),
               floats_or_null(c, Residual), activation, c.output().data<float>());
  };
}

Kernel make_conv_kernel(const NodeRef& node, std::vector<bool>& absorbed) {
  const Tensor& w = *known_value(node.input(Right));
  const int64_t groups = node.attrs().integer("group");
  const simd::MapFunction activation = activation_of(node.attrs());
  absorbed[Right] = true;
  if (DepthwiseFilters::suit(w.shape(), groups)) return depthwise_kernel(w, activation);
  const DirectConvolution direct(w, groups, node.attrs().has("bfloat16"));
  Kernel whole = product_kernel(direct, groups, activation);
  if (!node.attrs().has("winograd")) return whole;
  return [whole, winograd = WinogradConvolution(w, direct, activation)](KernelContext& c) {
    if (!WinogradConvolution::pays(c.output().shape())) return whole(c);
    winograd.run(c, channels_last_window(c));
  };
}

Replacement use_winograd(Rewriter& b, const NodeRef& node) {
  // With fewer channels, the transforms cost what the multiplications save. With more, the larger
  // weights are worth their memory only if the image is known to be large enough.
  constexpr int64_t kFewestChannels = 32, kMostPairsUnlessSure = 256 * 256;
  const Tensor& w = *known_value(node.input(Right));
  const Attributes& attrs = node.attrs();
  const Ints ones{1, 1};
  if (attrs.has("winograd") || w.rank() != 4 || w.dim(2) != 3 || w.dim(3) != 3) return std::nullopt;
  if (attrs.ints_or("strides", ones) != ones || attrs.ints_or("dilations", ones) != ones)
    return std::nullopt;
  if (attrs.integer("group") != 1 || std::min(w.dim(0), w.dim(1)) < kFewestChannels)
    return std::nullopt;
  Dims y = node.output().shape();
  if (!y[0].is_constant()) y[0] = 1;
  const bool pays = is_static(y) ? WinogradConvolution::pays(to_shape(y))
                                 : w.dim(0) * w.dim(1) <= kMostPairsUnlessSure;
  // Whole numbers, as in a quantised model, give exact sums, which must stay exact.
  const auto whole = [](float weight) { return weight == std::trunc(weight); };
  if (!pays || std::ranges::all_of(w.values<float>(), whole)) return std::nullopt;
  return Scope::of(b).add(conv_op(), node.inputs(), Attributes(attrs).set("winograd", true));
}

Replacement lower_conv(Rewriter& b, const NodeRef& node) {
  const Tensor* w = known_value(node.input(1));
  if (!all_ranked_floats(node) || !node.output().type().shape || !w || w->size() == 0)
    return std::nullopt;
  const std::vector<Value> inputs{to_channels_last(b, node.input(0)), node.input(1), node.input(2)};
  return to_channels_first(b, Scope::of(b).add(conv_op(), inputs, node.attrs()));
}

}  // namespace

void add_convolution(Rules& rules) {
  rules.lowered_ops.emplace_back("Conv");
  rules.fusions.push_back({"channels-last", {"Conv"}, lower_conv});
  rules.closing.push_back({"winograd", {"cpu.Conv"}, use_winograd});
  rules.kernels.push_back({"cpu.Conv", make_conv_kernel});
}

}  // namespace plait::cpu
