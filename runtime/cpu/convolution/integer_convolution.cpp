// cpu.IntegerConv: ConvInteger with constant weights, in channels-last layout, with an epilogue.
#include "builder/scope.h"
#include "runtime/cpu/convolution/depthwise.h"
#include "runtime/cpu/convolution/image_patches.h"
#include "runtime/cpu/convolution/window_sweep.h"
#include "runtime/cpu/elementwise/quantization.h"
#include "runtime/cpu/layout/channels_last.h"
#include "runtime/cpu/product/integer_weights.h"
#include "runtime/cpu/rules.h"

namespace plait::cpu {
namespace {

void integer_conv_shape(ShapeContext& c) {
  const Fact x(DType::Float32, channels_first(c.shape(Left))), w(DType::Float32, c.shape(Right));
  finish_integer_shape(c, channels_last(shape_by_rule("Conv", c.attrs(), {x, w})));
}

const Op& integer_conv_op() {
  static const Op op = with_attributes_of("Conv", Op(integer_product_signature("cpu.IntegerConv")))
                           .shape(integer_conv_shape);
  return op;
}

Kernel product_kernel(const Tensor& w, const Ints& zero_points) {
  return [weights = IntegerWeights(w, zero_points)](KernelContext& c) {
    const Tensor& x = c.input(Left);
    const auto& image = state_for_shapes<ImagePatches>(
        c, [&] { return ImagePatches(channels_last_window(c), x.dim(0), weights.row_words(), 1); });
    const int64_t for_epilogue = IntegerEpilogue::floats_needed(c);
    const int64_t words = x.size() / x.dim(-1) * weights.row_words();
    auto* scratch = static_cast<float*>(
        c.scratch((for_epilogue + words + image.padded_size()) * sizeof(float)));
    const float* pixels = weights.words_of(x, scratch + for_epilogue, nullptr);
    const float padding = weights.word_of(unsigned_zero_point(c, LeftZero, sign_flip(x)));
    const Patches& patches = image.patches();
    weights.multiply(image.source(pixels, scratch + for_epilogue + words, padding), &patches,
                     image.rows(), IntegerEpilogue(c, weights.terms(), nullptr, scratch));
  };
}

// The sums are so short that floats hold them exactly.
Kernel depthwise_kernel(const Tensor& w, const Ints& zero_points) {
  Tensor centred = w.astype(DType::Float32);
  for (int64_t i = 0; i < w.size(); ++i)
    centred.data<float>()[i] -= zero_points[i / (w.size() / w.dim(0)) % zero_points.size()];
  return [filters = DepthwiseFilters(centred, {})](KernelContext& c) {
    const Tensor& x = c.input(Left);
    const auto& sweep = state_for_shapes<WindowSweep>(
        c, [&] { return WindowSweep(channels_last_window(c), x.dim(0), x.dim(-1)); });
    const int64_t for_image = packed_size(1, x.size());
    auto* image = static_cast<float*>(
        c.scratch((for_image + IntegerEpilogue::floats_needed(c)) * sizeof(float)));
    dequantize(x, 1, unsigned_zero_point(c, LeftZero, sign_flip(x)), image);
    const IntegerEpilogue epilogue(c, {}, nullptr, image + for_image);
    sweep.run(image, epilogue.sums(), [&](const simd::WindowRun& run) {
      filters.apply(run, nullptr, nullptr);
      const int64_t pixel = (run.y - epilogue.sums()) / run.channels;
      epilogue.finish({pixel, pixel + run.pixels}, {0, run.channels}, true);
    });
  };
}

Kernel integer_conv_kernel(const NodeRef& node, std::vector<bool>& absorbed) {
  absorbed[Right] = true;
  const auto make = node.attrs().integer("group") == 1 ? product_kernel : depthwise_kernel;
  return make(*known_value(node.input(Right)), zero_points_of(node.input(RightZero)));
}

bool has_kernel(const Value& w, const Attributes& attrs) {
  constexpr int64_t kMostExactTaps = 256;  // 256 * 255 * 255 < 2^24
  const Tensor* weights = known_value(w);
  const int64_t groups = attrs.integer("group");
  return weights && (groups == 1 || (DepthwiseFilters::suit(weights->shape(), groups) &&
                                     weights->size() / groups <= kMostExactTaps));
}

Replacement lower_conv_integer(Rewriter& b, const NodeRef& node) {
  if (!suits_integer_kernel(node, 0) || !has_kernel(node.input(1), node.attrs()))
    return std::nullopt;
  const std::vector<Value> inputs{
      to_channels_last(b, node.input(0)), node.input(1), {}, {}, node.input(2), node.input(3)};
  return to_channels_first(b, Scope::of(b).add(integer_conv_op(), inputs, node.attrs()));
}

// Conv(Dequantize(x), Dequantize(w)) -> Cast(ConvInteger(x, w)) * both scales.
Replacement convolve_before_dequantizing(Rewriter& b, const NodeRef& conv) {
  const std::optional<QuantizedOperands> q = quantized_operands(b, conv, 0);
  if (!q || !has_kernel(q->w, conv.attrs())) return std::nullopt;
  Ints along_channels(q->w.rank() - 1, 1);
  along_channels[0] = -1;
  const Value sums = b.op("ConvInteger", {q->a, q->w, q->a_zero, q->w_zero}, conv.attrs());
  const Value y = b.cast(sums, DType::Float32) * b.reshape(q->scale, along_channels);
  return conv.input(2) ? y + b.reshape(conv.input(2), along_channels) : y;
}

}  // namespace

void add_integer_convolution(Rules& rules) {
  rules.lowered_ops.insert(rules.lowered_ops.end(), {"ConvInteger", "QLinearConv"});
  rules.opening.push_back({"integer-convolution", {"Conv"}, convolve_before_dequantizing});
  rules.fusions.push_back({"integer-convolution", {"ConvInteger"}, lower_conv_integer});
  rules.kernels.push_back({"cpu.IntegerConv", integer_conv_kernel});
}

}  // namespace plait::cpu
