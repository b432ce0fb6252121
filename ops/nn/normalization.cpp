// Normalisation. Statistics are computed in float32, or in float64 for float64, whatever stash_type
// says, and a variance is always the mean of squares that have been centred first.
#include "ops/nn/families.h"
#include "ops/nn/formulas.h"
#include "ops/tensor/broadcasting.h"

namespace plait {
namespace {

enum Input { X, Scale, Bias, Mean, Variance };

// x = mean + normalized / inverse_deviation. The statistics keep the reduced axes, with size 1.
struct Standardized {
  Ints axes;
  Value mean;
  Value variance;
  Value inverse_deviation;
  Value normalized;
};

Value inverse_deviation(Builder& b, const Value& variance, const Attributes& attrs) {
  return b.reciprocal(b.sqrt(variance + attrs[attr::epsilon]));
}

Standardized standardize(Builder& b, const Value& x, const Ints& axes, const Attributes& attrs) {
  const Value mean = b.reduce_mean(x, axes);
  const Value centred = x - mean;
  const Value variance = b.reduce_mean(centred * centred, axes);
  const Value inverse = inverse_deviation(b, variance, attrs);
  return {axes, mean, variance, inverse, centred * inverse};
}

// From the gradient d of n = normalized: dx = (d - mean(d) - n * mean(d * n)) / deviation.
Value standardize_backward(Builder& b, const Standardized& s, const Value& d) {
  const Value along_normalized = s.normalized * b.reduce_mean(d * s.normalized, s.axes);
  return (d - b.reduce_mean(d, s.axes) - along_normalized) * s.inverse_deviation;
}

// What the gradients of the statistics themselves add to that of x.
Value statistics_backward(Builder& b, const Value& x, const Standardized& s, const Value& dmean,
                          const Value& dvariance) {
  Dim count = 1;
  for (const int64_t axis : s.axes) count = count * x.dim(axis);
  return (dmean + 2 * dvariance * (x - s.mean)) / size_as(b, count, x.dtype());
}

// A vector of parameters, in the type of x and shaped to broadcast along its channels.
Value channel_parameter(Builder& b, const Value& vector, const Value& x) {
  return per_channel(b, as_type(b, vector, x.dtype()), x.rank());
}

Value scale_and_shift_channels(Builder& b, const Value& normalized, const OpCall& c) {
  const Value y = normalized * channel_parameter(b, c.input(Scale), normalized) +
                  channel_parameter(b, c.input(Bias), normalized);
  return as_type(b, y, c.input(X).dtype());
}

// BatchNormalization

Dim channels_of(const Dims& x) {
  require(!x.empty(), "x must not be a scalar");
  return x.size() == 1 ? Dim(1) : x[1];
}

void batch_norm_shape(ShapeContext& c) {
  c.set_dtype(1, c.dtype(Mean));
  c.set_dtype(2, c.dtype(Variance));
  const Dims channels{channels_of(c.shape(X))};
  require_shape(c, Scale, "scale", channels);
  require_shape(c, Bias, "bias", channels);
  require_shape(c, Mean, "mean", channels);
  require_shape(c, Variance, "variance", channels);
  same_shape(c);
  c.set_shape(1, c.shape(Mean));
  c.set_shape(2, c.shape(Variance));
}

Results decompose_batch_norm(Builder& b, const OpCall& c) {
  const Value x = widen(b, c.input(X));
  if (!c.attrs[attr::training_mode]) {
    const auto parameter = [&](Input i) { return channel_parameter(b, c.input(i), x); };
    const Value factor = parameter(Scale) * inverse_deviation(b, parameter(Variance), c.attrs);
    const Value y = (x - parameter(Mean)) * factor + parameter(Bias);
    return {as_type(b, y, c.input(X).dtype()), c.input(Mean), c.input(Variance)};
  }
  const Standardized s = standardize(b, x, axes_but_channels(x.rank()), c.attrs);
  const double momentum = c.attrs[attr::momentum];
  const auto updated = [&](const Value& running, const Value& of_batch) {
    const Value kept = as_type(b, running, x.dtype()) * momentum;
    return as_type(b, kept + b.reshape(of_batch, {-1}) * (1 - momentum), running.dtype());
  };
  return {scale_and_shift_channels(b, s.normalized, c), updated(c.input(Mean), s.mean),
          updated(c.input(Variance), s.variance)};
}

bool has_gradient(const GradContext& g, int output) {
  return output < g.output_count() && g.has_output_grad(output);
}

// The gradient of an optional output in the given type, which is 0 if there is none.
Value optional_gradient(Builder& b, GradContext& g, int output, DType dtype) {
  return has_gradient(g, output) ? as_type(b, g.output_grad(output), dtype) : scalar(b, 0, dtype);
}

void fixed_statistics_gradient(Builder& b, GradContext& g) {
  const Value x = widen(b, g.input(X));
  const Value dy = widen(b, g.output_grad());
  const Value inverse = inverse_deviation(b, as_type(b, g.input(Variance), x.dtype()), g.attrs());
  const Value factor = as_type(b, g.input(Scale), x.dtype()) * inverse;
  const Value dbias = channel_sums(b, dy);
  const Value dscale = channel_sums(b, dy * (x - channel_parameter(b, g.input(Mean), x))) * inverse;
  set_narrowed(b, g, X, dy * per_channel(b, factor, x.rank()));
  set_narrowed(b, g, Scale, dscale);
  set_narrowed(b, g, Bias, dbias);
  set_narrowed(b, g, Mean, optional_gradient(b, g, 1, x.dtype()) - dbias * factor);
  set_narrowed(b, g, Variance,
               optional_gradient(b, g, 2, x.dtype()) - dscale * factor * inverse * 0.5);
}

void running_statistics_gradient(Builder& b, GradContext& g) {
  const Value x = widen(b, g.input(X));
  const double momentum = g.attrs()[attr::momentum];
  const auto through = [&](int output, Input running) {
    if (!has_gradient(g, output)) return scalar(b, 0, x.dtype());
    const Value d = as_type(b, g.output_grad(output), x.dtype());
    set_narrowed(b, g, running, d * momentum);
    return per_channel(b, d * (1 - momentum), x.rank());
  };
  const Value dmean = through(1, Mean);
  const Value dvariance = through(2, Variance);
  const Standardized s = standardize(b, x, axes_but_channels(x.rank()), g.attrs());
  set_narrowed(b, g, X, statistics_backward(b, x, s, dmean, dvariance));
}

void batch_norm_gradient(Builder& b, GradContext& g) {
  if (!g.attrs()[attr::training_mode]) return fixed_statistics_gradient(b, g);
  const Results grads =
      b.op(op::BatchNormalizationGrad, {g.output_grad(), g.input(X), g.input(Scale)},
           {{attr::epsilon, g.attrs()[attr::epsilon]}});
  for (const Input i : {X, Scale, Bias}) set_narrowed(b, g, i, grads[i]);
  if (has_gradient(g, 1) || has_gradient(g, 2)) running_statistics_gradient(b, g);
}

// The backward ops take (dy, x, scale), and give (dx, dscale, dbias).
void set_backward_types(ShapeContext& c) {
  c.set_dtype(1, c.dtype(2));
  c.set_dtype(2, c.dtype(2));
  c.set_shape(0, c.shape(1));
  c.set_shape(1, c.shape(2));
  c.set_shape(2, c.shape(2));
  require_shape(c, 0, "dy", c.shape(1));
}

void batch_norm_grad_shape(ShapeContext& c) {
  set_backward_types(c);
  require_shape(c, 2, "scale", {channels_of(c.shape(1))});
}

Results decompose_batch_norm_grad(Builder& b, const OpCall& c) {
  const Value dy = widen(b, c.input(0));
  const Value x = widen(b, c.input(1));
  const Value scale = c.input(2);
  const Standardized s = standardize(b, x, axes_but_channels(x.rank()), c.attrs);
  const Value dx = standardize_backward(b, s, dy) * channel_parameter(b, scale, x);
  return {as_type(b, dx, c.input(1).dtype()),
          as_type(b, channel_sums(b, dy * s.normalized), scale.dtype()),
          as_type(b, channel_sums(b, dy), scale.dtype())};
}

// LayerNormalization and RMSNormalization

// A negative axis needs no rank, which may not be known yet.
Ints trailing_axes(const Attributes& attrs, const Value& x) {
  const int64_t axis = attrs[attr::axis];
  constexpr int64_t kBeyondAnyRank = 1 << 10;
  require(axis > -kBeyondAnyRank, "axis {} is out of range", axis);
  return axes_between(axis, axis < 0 ? 0 : x.rank());
}

void layer_norm_shape(ShapeContext& c) {
  const DType stash = c.attrs()[attr::stash_type];
  require(is_float(stash), "stash_type must be a float type, got {}", stash);
  c.set_dtype(1, stash);
  c.set_dtype(2, stash);
  Dims statistics = c.shape(X);
  const int axis = normalize_axis(c.attrs()[attr::axis], c.rank(X));
  std::fill(statistics.begin() + axis, statistics.end(), Dim(1));
  require_broadcasts_to(c, Scale, "scale", c.shape(X));
  require_broadcasts_to(c, Bias, "bias", c.shape(X));
  same_shape(c);
  c.set_shape(1, statistics);
  c.set_shape(2, statistics);
}

Results decompose_layer_norm(Builder& b, const OpCall& c) {
  const Value x = widen(b, c.input(X));
  const Standardized s = standardize(b, x, trailing_axes(c.attrs, x), c.attrs);
  Value y = s.normalized * widen(b, c.input(Scale));
  if (c.input(Bias)) y = y + widen(b, c.input(Bias));
  const DType stash = c.attrs[attr::stash_type];
  return {as_type(b, y, c.input(X).dtype()), as_type(b, s.mean, stash),
          as_type(b, s.inverse_deviation, stash)};
}

void layer_norm_gradient(Builder& b, GradContext& g) {
  const Value dy = g.output_grad();
  const Results grads =
      b.op(op::LayerNormalizationGrad, {dy, g.input(X), g.input(Scale)},
           {{attr::axis, g.attrs()[attr::axis]}, {attr::epsilon, g.attrs()[attr::epsilon]}});
  for (const Input i : {X, Scale}) set_narrowed(b, g, i, grads[i]);
  if (g.wants(Bias)) {
    const std::optional<Dims>& shape = g.input(Bias).type().shape;
    const bool like_scale = shape && shape == g.input(Scale).type().shape;
    g.set(Bias, like_scale ? grads[Bias] : unbroadcast(b, dy, g.input(Bias)));
  }
  if (!has_gradient(g, 1) && !has_gradient(g, 2)) return;
  const Value x = widen(b, g.input(X));
  const Standardized s = standardize(b, x, trailing_axes(g.attrs(), x), g.attrs());
  const Value cubed = s.inverse_deviation * s.inverse_deviation * s.inverse_deviation;
  const Value dvariance = optional_gradient(b, g, 2, x.dtype()) * cubed * -0.5;
  const Value dmean = optional_gradient(b, g, 1, x.dtype());
  set_narrowed(b, g, X, statistics_backward(b, x, s, dmean, dvariance));
}

void layer_norm_grad_shape(ShapeContext& c) {
  set_backward_types(c);
  normalize_axis(c.attrs()[attr::axis], c.rank(1));
  require_broadcasts_to(c, 2, "scale", c.shape(1));
}

Results decompose_layer_norm_grad(Builder& b, const OpCall& c) {
  const DType dtype = c.input(0).dtype();
  const Value dy = widen(b, c.input(0));
  const Value x = widen(b, c.input(1));
  const Value scale = widen(b, c.input(2));
  const Standardized s = standardize(b, x, trailing_axes(c.attrs, x), c.attrs);
  return {as_type(b, standardize_backward(b, s, dy * scale), dtype),
          as_type(b, unbroadcast(b, dy * s.normalized, scale), dtype),
          as_type(b, unbroadcast(b, dy, scale), dtype)};
}

Results decompose_rms_norm(Builder& b, const OpCall& c) {
  const Value x = widen(b, c.input(X));
  const Value mean_square = b.reduce_mean(x * x, trailing_axes(c.attrs, x));
  const Value normalized = x * inverse_deviation(b, mean_square, c.attrs);
  const Value scale = widen(b, c.input(Scale));
  return as_type(b, as_type(b, normalized, scale.dtype()) * scale, c.input(Scale).dtype());
}

// Normalisation of each sample's channels

void instance_norm_shape(ShapeContext& c) {
  const Dims& x = c.shape(X);
  require(x.size() >= 3, "x needs a batch, channels and spatial axes, got shape {}", x);
  require_shape(c, Scale, "scale", {x[1]});
  require_shape(c, Bias, "bias", {x[1]});
  same_shape(c);
}

Results decompose_instance_norm(Builder& b, const OpCall& c) {
  const Value x = widen(b, c.input(X));
  const Standardized s = standardize(b, x, axes_between(2, x.rank()), c.attrs);
  return scale_and_shift_channels(b, s.normalized, c);
}

void group_norm_shape(ShapeContext& c) {
  const Dims& x = c.shape(X);
  const int64_t groups = c.attrs()[attr::num_groups];
  require(x.size() >= 2, "x needs a batch and channels, got shape {}", x);
  require(groups > 0 && (!x[1].is_constant() || x[1].value() % groups == 0),
          "{} channels do not divide into {} groups", x[1], groups);
  require_shape(c, Scale, "scale", {x[1]});
  require_shape(c, Bias, "bias", {x[1]});
  same_shape(c);
}

Results decompose_group_norm(Builder& b, const OpCall& c) {
  const Dims shape = c.input(X).shape();
  const int64_t groups = c.attrs[attr::num_groups];
  const Dim group_size = shape[1] / groups * product(std::span(shape).subspan(2));
  const Value grouped = reshape_to(b, widen(b, c.input(X)), {shape[0], groups, group_size});
  const Value normalized = standardize(b, grouped, {2}, c.attrs).normalized;
  return scale_and_shift_channels(b, reshape_to(b, normalized, shape), c);
}

// The rest

// A vector of zeros stays as it is.
Results decompose_lp_norm(Builder& b, const OpCall& c) {
  const int64_t p = c.attrs[attr::p];
  const Value x = widen(b, c.input(X));
  const Value norm = root(b, b.reduce_sum(abs_power(b, x, p), {c.attrs[attr::axis]}), p);
  return as_type(b, x / b.where(b.equal(norm, 0), 1, norm), c.input(X).dtype());
}

Results decompose_mean_variance_norm(Builder& b, const OpCall& c) {
  constexpr double kEpsilon = 1e-9;  // ONNX fixes it, and adds it to the deviation
  const Ints& axes = c.attrs[attr::axes];
  const Value x = widen(b, c.input(X));
  const Value centred = x - b.reduce_mean(x, axes);
  const Value deviation = root(b, b.reduce_mean(centred * centred, axes), 2);
  return as_type(b, centred / (deviation + kEpsilon), c.input(X).dtype());
}

// y = x / (bias + alpha * the mean of x^2 over `size` neighbouring channels)^beta.
Results decompose_lrn(Builder& b, const OpCall& c) {
  const Value x = widen(b, c.input(X));
  const Dims shape = x.shape();
  const int64_t size = c.attrs[attr::size];
  require(shape.size() >= 2, "x needs a batch and channels, got shape {}", shape);
  require(size > 0, "size must be positive, got {}", size);
  const Dims channels_as_rows{shape[0], 1, shape[1], product(std::span(shape).subspan(2))};
  // A window that reaches further than there are channels only adds zeros.
  const int64_t reach = shape[1].is_constant() ? shape[1].value() : size;
  const int64_t before = std::min((size - 1) / 2, reach), after = std::min(size / 2, reach);
  const int64_t window = before + 1 + after;
  const Value means = b.average_pool(reshape_to(b, x * x, channels_as_rows), {window, 1},
                                     {.pads = {before, 0, after, 0}, .count_include_pad = true});
  const double share = static_cast<double>(window) / static_cast<double>(size);
  const Value base =
      reshape_to(b, means, shape) * (c.attrs[attr::alpha] * share) + c.attrs[attr::bias];
  const Value y = x * b.pow(base, scalar(b, -c.attrs[attr::beta], x.dtype()));
  return as_type(b, y, c.input(X).dtype());
}

}  // namespace

void register_normalization(OpRegistry& r) {
  r.define(op::BatchNormalization)
      .shape(batch_norm_shape)
      .decompose(decompose_batch_norm)
      .gradient(batch_norm_gradient);
  r.define(op::BatchNormalizationGrad)
      .shape(batch_norm_grad_shape)
      .decompose(decompose_batch_norm_grad);
  r.define(op::LayerNormalization)
      .shape(layer_norm_shape)
      .decompose(decompose_layer_norm)
      .gradient(layer_norm_gradient);
  r.define(op::LayerNormalizationGrad)
      .shape(layer_norm_grad_shape)
      .decompose(decompose_layer_norm_grad);
  r.define(op::RMSNormalization).shape(layer_norm_shape).decompose(decompose_rms_norm);
  r.define(op::InstanceNormalization).shape(instance_norm_shape).decompose(decompose_instance_norm);
  r.define(op::GroupNormalization).shape(group_norm_shape).decompose(decompose_group_norm);
  r.define(op::LpNormalization).decompose(decompose_lp_norm);
  r.define(op::MeanVarianceNormalization).decompose(decompose_mean_variance_norm);
  r.define(op::LRN).decompose(decompose_lrn);
}

}  // namespace plait
