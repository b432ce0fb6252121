// Conv and ConvTranspose, and the backward ops of Conv. The three products of x, w and y are each
// other's gradients.
#include "ops/nn/convolution.h"

#include <algorithm>

#include "ops/nn/families.h"
#include "ops/nn/formulas.h"
#include "ops/nn/im2col.h"

namespace plait {
namespace {

enum Input { X, W, Bias };

int64_t group_of(const Attributes& attrs) {
  const int64_t group = attrs[attr::group];
  require(1 <= group && group <= INT32_MAX, "group must be a positive 32-bit number, got {}",
          group);
  return group;
}

void require_whole_groups(const Dims& w, int64_t group) {
  require(!w[0].is_constant() || w[0].value() % group == 0,
          "the first axis of w {} does not divide into {} groups", w, group);
}

Dims overhangs(const SymbolicWindow& window) {
  Dims amounts;
  for (int axis = 0; axis < window.rank(); ++axis) amounts.push_back(window.overhang(axis));
  return amounts;
}

void set_bias_gradient(Builder& b, GradContext& g) {
  if (g.wants(Bias)) g.set(Bias, channel_sums(b, g.output_grad()));
}

// Conv

void conv_shape_rule(ShapeContext& c) {
  const Dims y = conv_shape(c.attrs(), c.shape(X), c.shape(W));
  require_shape(c, Bias, "bias", {y[1]});
  c.set_shape(0, y);
}

void conv_kernel(KernelContext& c) {
  const Window window = conv_window(c.attrs(), c.input(X).shape(), c.input(W).shape());
  fill_channels(c.output(), c.has_input(Bias) ? &c.input(Bias) : nullptr);
  add_conv(window, group_of(c.attrs()), c.input(X), c.input(W), c.output());
}

void conv_gradient(Builder& b, GradContext& g) {
  const Value dy = g.output_grad();
  if (g.wants(X)) g.set(X, b.op(op::ConvInputGrad, {dy, g.input(W), g.input(X)}, g.attrs()));
  if (g.wants(W)) g.set(W, b.op(op::ConvWeightGrad, {dy, g.input(X), g.input(W)}, g.attrs()));
  set_bias_gradient(b, g);
}

// ConvTranspose

void conv_transpose_shape(ShapeContext& c) {
  const Dims& x = c.shape(X);
  const Dims& w = c.shape(W);
  const SymbolicWindow window = transposed_window(c.attrs(), x, w);
  const int64_t group = group_of(c.attrs());
  require(may_equal(x[1], w[0]), "x {} has {} channels, but w {} takes {}", x, x[1], w, w[0]);
  require_whole_groups(w, group);
  require_shape(c, Bias, "bias", {w[1] * group});
  c.set_shape(0, image_shape(x[0], w[1] * group, window.input));
}

void conv_transpose_kernel(KernelContext& c) {
  const Window window = transposed_window(c.attrs(), c.input(X).shape(), c.input(W).shape());
  fill_channels(c.output(), c.has_input(Bias) ? &c.input(Bias) : nullptr);
  add_conv_input_grad(window, group_of(c.attrs()), c.input(X), c.input(W), c.output());
}

void conv_transpose_gradient(Builder& b, GradContext& g) {
  const Value x = g.input(X);
  const Value w = g.input(W);
  const SymbolicWindow window = transposed_window(g.attrs(), x.shape(), w.shape());
  const auto [dy, attrs] = plain_conv(b, g.output_grad(), window, group_of(g.attrs()));
  if (g.wants(X)) g.set(X, reshape_to(b, b.op(op::Conv, {dy, w}, attrs), x.shape()));
  if (g.wants(W)) g.set(W, b.op(op::ConvWeightGrad, {x, dy, w}, attrs));
  set_bias_gradient(b, g);
}

// ConvInputGrad(dy, w, x)

void input_grad_shape(ShapeContext& c) {
  c.set_shape(0, c.shape(2));
  require_shape(c, 0, "dy", conv_shape(c.attrs(), c.shape(2), c.shape(1)));
}

void input_grad_kernel(KernelContext& c) {
  const Window window = conv_window(c.attrs(), c.output().shape(), c.input(1).shape());
  fill_channels(c.output(), nullptr);
  add_conv_input_grad(window, group_of(c.attrs()), c.input(0), c.input(1), c.output());
}

Results decompose_input_grad(Builder& b, const OpCall& c) {
  const SymbolicWindow window = conv_window(c.attrs, c.input(2).shape(), c.input(1).shape());
  return spread_over_windows(b, c.input(0), c.input(1), window, group_of(c.attrs));
}

void input_grad_gradient(Builder& b, GradContext& g) {
  const Value like_x = g.output_grad();
  if (g.wants(0)) g.set(0, b.op(op::Conv, {like_x, g.input(1)}, g.attrs()));
  if (g.wants(1)) g.set(1, b.op(op::ConvWeightGrad, {g.input(0), like_x, g.input(1)}, g.attrs()));
}

// ConvWeightGrad(dy, x, w)

void weight_grad_shape(ShapeContext& c) {
  c.set_shape(0, c.shape(2));
  require_shape(c, 0, "dy", conv_shape(c.attrs(), c.shape(1), c.shape(2)));
}

void weight_grad_kernel(KernelContext& c) {
  const Window window = conv_window(c.attrs(), c.input(1).shape(), c.output().shape());
  fill_channels(c.output(), nullptr);
  add_conv_weight_grad(window, group_of(c.attrs()), c.input(0), c.input(1), c.output());
}

// dw is the Conv of x with dy, in which the batch is what is summed over, as channels usually are,
// and strides and dilations trade places.
Results decompose_weight_grad(Builder& b, const OpCall& c) {
  const Dims w = c.input(2).shape();
  const int64_t group = group_of(c.attrs);
  const SymbolicWindow window = conv_window(c.attrs, c.input(1).shape(), w);
  const Value x = pad_spatial(b, c.input(1), window.pads_begin, overhangs(window));
  const Dim batch = x.dim(0);
  const Dims sizes(x.shape().begin() + 2, x.shape().end());

  const Value grouped = reshape_to(b, x, {batch, group, w[1], product(sizes)});
  const Value image =
      reshape_to(b, swap_axes(b, grouped, 0, 2), image_shape(w[1], batch * group, sizes));
  const Value dw =
      b.conv(image, swap_axes(b, c.input(0), 0, 1), {},
             {.strides = window.dilations, .dilations = window.strides, .group = group});
  return reshape_to(b, swap_axes(b, dw, 0, 1), w);
}

void weight_grad_gradient(Builder& b, GradContext& g) {
  const Value like_w = g.output_grad();
  if (g.wants(0)) g.set(0, b.op(op::Conv, {g.input(1), like_w}, g.attrs()));
  if (g.wants(1)) g.set(1, b.op(op::ConvInputGrad, {g.input(0), like_w, g.input(1)}, g.attrs()));
}

OpDef& define_backward(OpRegistry& r, OpHandle op) {
  return r.define(op).shape_only(2).with(Trait::Widened);
}

}  // namespace

Dims conv_shape(const Attributes& attrs, const Dims& x, const Dims& w) {
  const SymbolicWindow window = conv_window(attrs, x, w);
  const int64_t group = group_of(attrs);
  require(may_equal(x[1], w[1] * group), "x {} has {} channels, but w {} with group {} takes {}", x,
          x[1], w, group, w[1] * group);
  require_whole_groups(w, group);
  return image_shape(x[0], w[0], window.output);
}

Value pad_spatial(Builder& b, const Value& x, const Dims& begin, const Dims& end) {
  const auto is_zero = [](const Dim& amount) { return amount == 0; };
  if (std::ranges::all_of(begin, is_zero) && std::ranges::all_of(end, is_zero)) return x;
  Dims pads = image_shape(0, 0, begin);
  for (const Dim& amount : image_shape(0, 0, end)) pads.push_back(amount);
  return b.pad(x, pads);
}

PlainConv plain_conv(Builder& b, const Value& x, const SymbolicWindow& window, int64_t group) {
  Attributes attrs{
      {attr::strides, window.strides}, {attr::dilations, window.dilations}, {attr::group, group}};
  Dims pads = window.pads_begin;
  bool expressible = true;
  for (int axis = 0; axis < window.rank(); ++axis) {
    // The stated pad serves if the Conv rounds down to as many windows with it.
    const Dim stated = max(window.pads_end[axis], 0);
    const Dim room = window.pads_begin[axis] + window.input[axis] + stated - window.extent(axis);
    const bool serves = room / window.strides[axis] + 1 == window.output[axis] ||
                        (stated.is_constant() && stated == window.overhang(axis));
    expressible &= serves || provably_le(0, window.overhang(axis));
    pads.push_back(serves ? stated : window.overhang(axis));
  }
  if (expressible && is_static(pads)) return {x, attrs.set(attr::pads, to_shape(pads))};
  return {pad_spatial(b, x, window.pads_begin, overhangs(window)), attrs};
}

Value spread_over_windows(Builder& b, const Value& y, const Value& w, const SymbolicWindow& window,
                          int64_t group) {
  const Value covered = b.conv_transpose(
      y, w, {}, {.strides = window.strides, .dilations = window.dilations, .group = group});
  // Inputs that no window reached get zeros; then the padding is cut off.
  Dims unreached;
  Dims ends;
  for (int axis = 0; axis < window.rank(); ++axis) {
    unreached.push_back(max(0 - window.overhang(axis), 0));
    ends.push_back(window.pads_begin[axis] + window.input[axis]);
  }
  const Value padded = pad_spatial(b, covered, Dims(window.rank(), Dim(0)), unreached);
  const Value inside = b.slice(padded, window.pads_begin, ends, axes_between(2, y.rank()));
  return reshape_to(b, inside, image_shape(covered.dim(0), covered.dim(1), window.input));
}

void register_convolution(OpRegistry& r) {
  r.define(op::Conv)
      .shape(conv_shape_rule)
      .kernel(conv_kernel)
      .gradient(conv_gradient)
      .with(Trait::Widened);
  r.define(op::ConvTranspose)
      .shape(conv_transpose_shape)
      .kernel(conv_transpose_kernel)
      .gradient(conv_transpose_gradient)
      .with(Trait::Widened);
  define_backward(r, op::ConvInputGrad)
      .shape(input_grad_shape)
      .kernel(input_grad_kernel)
      .decompose(decompose_input_grad)
      .gradient(input_grad_gradient);
  define_backward(r, op::ConvWeightGrad)
      .shape(weight_grad_shape)
      .kernel(weight_grad_kernel)
      .decompose(decompose_weight_grad)
      .gradient(weight_grad_gradient);
}

}  // namespace plait
