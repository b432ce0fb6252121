// BatchNormalization and its gradient: a pass for each channel's moments, and an element-wise one.
#include <cmath>

#include "builder/replay.h"
#include "builder/scope.h"
#include "ir/convert.h"
#include "ops/tensor/strided_copy.h"
#include "patterns/fusion/channels_last.h"
#include "runtime/cuda/map_program.h"
#include "runtime/cuda/rules.h"

namespace plait::cuda {
namespace {

using Register = MapProgram::Register;

enum Input { X, Scale, Bias, Mean, Variance };

kernels::Lines channels_of(const Tensor& x) {
  return x.rank() == 1 ? kernels::Lines{x.size(), 1, 1} : lines_along(x.shape(), 1);
}

// An element-wise formula on images and on numbers for each channel, in the type that x widens to.
class Formula : public MapProgram {
 public:
  explicit Formula(const Tensor& x) : lines_(channels_of(x)), wide_(widened(x.dtype())) {}

  Register image(const Tensor& x) { return read(x.reshaped(image_shape())); }
  Register per_channel(const Tensor& x) { return read(x.reshaped({lines_.size, 1})); }
  Register number(double x) { return constant(x, wide_); }
  Register times(Register a, Register b) { return apply(MapOp::Mul, a, b); }

  /// 1 / sqrt(variance + epsilon)
  Register inverse_deviation(const Tensor& variance, double epsilon) {
    const Register spread = apply(MapOp::Add, per_channel(variance), number(epsilon));
    return apply(MapOp::Div, number(1), apply(MapOp::Sqrt, spread));
  }

  void write_image(Register result, Tensor& y) { write(result, y.reshaped(image_shape())); }
  void write_channels(Register result, Tensor& y) { write(result, y.reshaped({lines_.size, 1})); }

 private:
  Shape image_shape() const { return {lines_.outer, lines_.size, lines_.inner}; }

  Register read(const Tensor& x) {
    inputs_.push_back(x);
    return cast(input(static_cast<int>(inputs_.size()) - 1, x.dtype()), wide_);
  }

  void write(Register result, Tensor y) {
    cast(result, y.dtype());
    run_program(*this, inputs_, y);
  }

  kernels::Lines lines_;
  DType wide_;
  std::vector<Tensor> inputs_;
};

struct Moments {
  Tensor mean, variance, mean_dy, covariance;
};

// Without elements, they are NaN.
Moments moments_of(const Tensor& x, kernels::Array dy = {}) {
  const kernels::Lines lines = channels_of(x);
  Tensor all = temporary(widened(x.dtype()), {kernels::Moments::kCount, lines.size});
  if (x.size() == 0) {
    fill(all, Tensor::scalar(NAN).astype(all.dtype()));
  } else {
    const int lanes = lines.inner > 1 ? kernels::lanes_for(lines.count()) : 1;
    const int64_t parts = parts_of_sums(lines.size, lines.count(), lanes, /*fewest_terms=*/16);
    Tensor partials = temporary(DType::Float64, {parts, lines.size, kernels::Moments::kCount});
    launch(kernels::Moments{array_of(x), dy, lines, parts, lanes, partials.data<double>(),
                            array_of(all)});
  }
  const auto row = [&](int i) {
    return Tensor::borrow_cuda(all.dtype(), {lines.size}, address(all, i * lines.size));
  };
  return {row(0), row(1), row(2), row(3)};
}

// updated = momentum * running + (1 - momentum) * of_batch
void update_running(KernelContext& c, Input running, const Tensor& of_batch, Tensor& updated) {
  const double momentum = c.attrs()[attr::momentum];
  Formula f(c.input(X));
  const Register kept = f.times(f.per_channel(c.input(running)), f.number(momentum));
  const Register added = f.times(f.per_channel(of_batch), f.number(1 - momentum));
  f.write_channels(f.apply(MapOp::Add, kept, added), updated);
}

void batch_norm_kernel(KernelContext& c) {
  const Tensor& x = c.input(X);
  const Moments moments =
      c.attrs()[attr::training_mode] ? moments_of(x) : Moments{c.input(Mean), c.input(Variance)};
  Formula f(x);
  const Register inverse = f.inverse_deviation(moments.variance, c.attrs()[attr::epsilon]);
  const Register factor = f.times(inverse, f.per_channel(c.input(Scale)));
  const Register image = f.image(x);
  const Register scaled = f.times(f.apply(MapOp::Sub, image, f.per_channel(moments.mean)), factor);
  f.write_image(f.apply(MapOp::Add, scaled, f.per_channel(c.input(Bias))), c.output());
  if (c.output_count() > 1) update_running(c, Mean, moments.mean, c.output(1));
  if (c.output_count() > 2) update_running(c, Variance, moments.variance, c.output(2));
}

// With r the inverse deviation, and n elements in a channel:
//   dx = scale * r * (dy - mean(dy) - (x - mean(x)) * r^2 * covariance)
//   dscale = n * r * covariance,  dbias = n * mean(dy)
void batch_norm_grad_kernel(KernelContext& c) {
  const Tensor &dy = c.input(0), &x = c.input(1), &scale = c.input(2);
  if (x.size() == 0) {
    for (const int i : {1, 2}) fill(c.output(i), zero_of(c.output(i).dtype()));
    return;
  }
  const Moments moments = moments_of(x, array_of(dy));
  const double epsilon = c.attrs()[attr::epsilon];
  const auto count = static_cast<double>(channels_of(x).count());

  Formula f(x);
  const Register r = f.inverse_deviation(moments.variance, epsilon);
  const Register slope = f.times(f.times(r, r), f.per_channel(moments.covariance));
  const auto centered = [&](const Tensor& image, const Tensor& mean) {
    const Register whole = f.image(image);
    return f.apply(MapOp::Sub, whole, f.per_channel(mean));
  };
  const Register explained = f.times(centered(x, moments.mean), slope);
  const Register rest = f.apply(MapOp::Sub, centered(dy, moments.mean_dy), explained);
  f.write_image(f.times(rest, f.times(r, f.per_channel(scale))), c.output(0));

  Formula g(x), h(x);
  const Register weight = g.times(g.inverse_deviation(moments.variance, epsilon), g.number(count));
  g.write_channels(g.times(weight, g.per_channel(moments.covariance)), c.output(1));
  const Register mean_dy = h.per_channel(moments.mean_dy);
  h.write_channels(h.times(mean_dy, h.number(count)), c.output(2));
}

// A channels-last image is a batch of its pixels.
Replacement normalize_pixels(Rewriter& b, const NodeRef& node) {
  const int images = node.is(op::BatchNormalizationGrad) ? 2 : 1;
  std::vector<Value> inputs = node.inputs();
  if (!comes_from_channels_last(inputs[images - 1])) return std::nullopt;
  const Dims shape = channels_last(inputs[images - 1].shape());
  for (int i = 0; i < images; ++i)
    inputs[i] = b.flatten(to_channels_last(b, inputs[i]), {.axis = -1});
  Results results = copy_node(b, node_of(node), inputs);
  results[0] = to_channels_first(b, reshape_to(b, results[0], shape));
  return results;
}

}  // namespace

void add_batch_norm(Rules& rules) {
  rules.add(op::BatchNormalization, batch_norm_kernel).only_if([](const NodeRef& node) {
    return node.attrs()[attr::training_mode] || node.output_count() == 1;
  });
  rules.add(op::BatchNormalizationGrad, batch_norm_grad_kernel);
  rules.fusions.push_back(
      {"channels-last", {op::BatchNormalization, op::BatchNormalizationGrad}, normalize_pixels});
}

}  // namespace plait::cuda
