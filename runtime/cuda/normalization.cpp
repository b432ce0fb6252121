// Softmax and layer normalisation on kernels of our own, and batch normalisation on cuDNN.
#include <algorithm>
#include <cmath>

#include "ir/convert.h"
#include "ops/tensor/strided_copy.h"
#include "runtime/cuda/dnn.h"
#include "runtime/cuda/map_program.h"

namespace plait::cuda {
namespace {

using Register = MapProgram::Register;

// The backward ops take (dy, y).
Kernel softmax_kernel(bool logarithm) {
  return [logarithm](KernelContext& c) {
    const bool backward = c.has_input(1);
    launch(kernels::Softmax{
        array_of(c.input(backward ? 1 : 0)), backward ? array_of(c.input(0)) : kernels::Array{},
        array_of(c.output()), lines_along(c.output().shape(), c.attrs()[attr::axis]), logarithm});
  };
}

// Layer normalisation

// Whether each parameter, from input `first` on, has an element for each of a row's. A size of 1
// against a symbolic one might yet be broadcast.
bool has_whole_rows(const NodeRef& node, int first) {
  const std::optional<Dims>& x = node.input(0).type().shape;
  const int64_t axis = node.attrs()[attr::axis];
  if (!x || axis < -std::ssize(*x) || axis >= std::ssize(*x)) return false;
  const Dims row(x->begin() + normalize_axis(axis, std::ssize(*x)), x->end());
  const auto spans = [](const Dim& size, const Dim& of_row) {
    return size == of_row || (size.is_constant() && size.value() > 1);
  };
  for (int i = first; i < node.input_count(); ++i) {
    if (!node.input(i)) continue;
    const std::optional<Dims>& shape = node.input(i).type().shape;
    if (!shape || !std::ranges::equal(*shape, row, spans)) return false;
  }
  return true;
}

kernels::LayerNorm rows_of(const KernelContext& c, const Tensor& x, const Tensor& scale) {
  return {.x = array_of(x),
          .scale = array_of(scale),
          .result = array_of(c.output()),
          .rows = lines_along(x.shape(), c.attrs()[attr::axis]).outer,
          .width = scale.size(),
          .epsilon = c.attrs()[attr::epsilon],
          .centered = true};
}

void layer_norm(KernelContext& c, bool centered) {
  kernels::LayerNorm norm = rows_of(c, c.input(0), c.input(1));
  norm.bias = optional_array(c, 2);
  norm.centered = centered;
  if (c.output_count() > 1) norm.mean = array_of(c.output(1));
  if (c.output_count() > 2) norm.inverse_deviation = array_of(c.output(2));
  launch(norm);
}

// (dy, x, scale) -> (dx, dscale, dbias)
void layer_norm_grad_kernel(KernelContext& c) {
  kernels::LayerNorm norm = rows_of(c, c.input(1), c.input(2));
  const Tensor dy = c.input(0).reshaped({norm.rows, norm.width});
  const Tensor terms = temporary(widened(dy.dtype()), dy.shape());
  norm.dy = array_of(dy);
  norm.terms = array_of(terms);
  launch(norm);
  reduce(kernels::Combine::Sum, terms, {1, norm.width}, c.output(1));
  reduce(kernels::Combine::Sum, dy, {1, norm.width}, c.output(2));
}

// Batch normalisation

enum Input { X, Scale, Bias, Mean, Variance };

// The most samples that cuDNN takes in each of its modes.
constexpr int64_t kLargestBatch = 65535;

// x as cuDNN takes it: [batch, channels, rest], with parameters in the type that it computes in.
struct Channels {
  Channels(const Tensor& x, const Attributes& attrs)
      : shape(x.rank() == 1 ? Shape{x.size(), 1, 1}
                            : Shape{x.dim(0), x.dim(1), lines_along(x.shape(), 1).inner}),
        wide(widened(x.dtype())),
        dtype(x.dtype() == DType::Float16 ? x.dtype() : wide),
        epsilon(attrs[attr::epsilon]) {}

  int64_t per_channel() const { return shape[0] * shape[2]; }
  auto describe_data() const {
    require(suits_cudnn(dtype, shape), "on CUDA, x may have at most {} elements in training",
            INT32_MAX);
    return describe_tensor(dtype, shape);
  }
  auto describe_parameters() const { return describe_tensor(wide, {1, shape[1]}); }

  Shape shape;
  DType wide, dtype;
  double epsilon;
};

// For batches beyond cuDNN's reach.
void normalize_elementwise(KernelContext& c, const Channels& channels) {
  MapProgram p;
  std::vector<Tensor> inputs;
  std::vector<Register> in;
  for (int i = X; i <= Variance; ++i) {
    inputs.push_back(c.input(i).reshaped(i == X ? channels.shape : Shape{channels.shape[1], 1}));
    in.push_back(p.cast(p.input(i, c.input(i).dtype()), channels.wide));
  }
  const Register epsilon = p.constant(channels.epsilon, channels.wide);
  const Register deviation = p.apply(MapOp::Sqrt, p.apply(MapOp::Add, in[Variance], epsilon));
  const Register factor = p.apply(MapOp::Div, in[Scale], deviation);
  const Register scaled = p.apply(MapOp::Mul, p.apply(MapOp::Sub, in[X], in[Mean]), factor);
  p.cast(p.apply(MapOp::Add, scaled, in[Bias]), c.output().dtype());
  Tensor y = c.output().reshaped(channels.shape);
  run_program(p, inputs, y);
}

void normalize_by_given(KernelContext& c, const Channels& channels) {
  if (!suits_cudnn(channels.dtype, channels.shape) || channels.shape[0] > kLargestBatch)
    return normalize_elementwise(c, channels);
  const auto parameter = [&](Input i) { return cast(c.input(i), channels.wide).raw(); };
  const auto data = channels.describe_data();
  write_as(c.output(), channels.dtype, [&](Tensor& y) {
    check_cudnn(cudnnBatchNormalizationForwardInference(
                    cudnn(), CUDNN_BATCHNORM_SPATIAL, one_for(y.dtype()), zero_for(y.dtype()),
                    data.get(), cast(c.input(X), channels.dtype).raw(), data.get(), y.raw(),
                    channels.describe_parameters().get(), parameter(Scale), parameter(Bias),
                    parameter(Mean), parameter(Variance), channels.epsilon),
                "cudnnBatchNormalizationForwardInference");
  });
}

// updated = momentum * running + (1 - momentum) * correction * of_batch
void update_running(KernelContext& c, Input running, const Tensor& of_batch, double correction,
                    Tensor& updated) {
  const double momentum = c.attrs()[attr::momentum];
  MapProgram p;
  const auto term = [&](int input, DType dtype, double factor) {
    const Register x = p.cast(p.input(input, dtype), of_batch.dtype());
    return p.apply(MapOp::Mul, x, p.constant(factor, of_batch.dtype()));
  };
  const Register kept = term(0, updated.dtype(), momentum);
  const Register added = term(1, of_batch.dtype(), (1 - momentum) * correction);
  p.cast(p.apply(MapOp::Add, kept, added), updated.dtype());
  run_program(p, {c.input(running), of_batch}, updated);
}

void normalize_by_batch(KernelContext& c, const Channels& channels) {
  const int64_t count = channels.per_channel();
  Tensor mean = temporary(channels.wide, {channels.shape[1]});
  Tensor variance = temporary(channels.wide, mean.shape());
  const Tensor start = Tensor::scalar(count > 0 ? 0.0 : NAN).astype(channels.wide);
  fill(mean, start);
  fill(variance, start);
  // With a factor of 1, the running statistics become those of the batch.
  const auto normalize = [&](Tensor& y) {
    const auto data = channels.describe_data();
    check_cudnn(cudnnBatchNormalizationForwardTraining(
                    cudnn(), CUDNN_BATCHNORM_SPATIAL, one_for(y.dtype()), zero_for(y.dtype()),
                    data.get(), cast(c.input(X), channels.dtype).raw(), data.get(), y.raw(),
                    channels.describe_parameters().get(), cast(c.input(Scale), channels.wide).raw(),
                    cast(c.input(Bias), channels.wide).raw(), 1.0, mean.raw(), variance.raw(),
                    channels.epsilon, nullptr, nullptr),
                "cudnnBatchNormalizationForwardTraining");
  };
  if (count > 0) write_as(c.output(), channels.dtype, normalize);
  // cuDNN divides its variance by count - 1, and ONNX by count.
  if (count == 1) fill(variance, start);
  const double correction = 1 - 1 / static_cast<double>(std::max<int64_t>(count, 1));
  if (c.output_count() > 1) update_running(c, Mean, mean, 1, c.output(1));
  if (c.output_count() > 2) update_running(c, Variance, variance, correction, c.output(2));
}

void batch_norm_kernel(KernelContext& c) {
  const Channels channels(c.input(X), c.attrs());
  c.attrs()[attr::training_mode] ? normalize_by_batch(c, channels)
                                 : normalize_by_given(c, channels);
}

// (dy, x, scale) -> (dx, dscale, dbias)
void batch_norm_grad_kernel(KernelContext& c) {
  const Channels channels(c.input(1), c.attrs());
  if (channels.per_channel() == 0) {
    for (const int i : {1, 2}) fill(c.output(i), zero_of(c.output(i).dtype()));
    return;
  }
  const auto data = channels.describe_data();
  const void *one = one_for(channels.wide), *zero = zero_for(channels.wide);
  Tensor dscale = temporary(channels.wide, {channels.shape[1]});
  Tensor dbias = temporary(channels.wide, dscale.shape());
  write_as(c.output(), channels.dtype, [&](Tensor& dx) {
    check_cudnn(cudnnBatchNormalizationBackward(
                    cudnn(), CUDNN_BATCHNORM_SPATIAL, one, zero, one, zero, data.get(),
                    cast(c.input(1), channels.dtype).raw(), data.get(),
                    cast(c.input(0), channels.dtype).raw(), data.get(), dx.raw(),
                    channels.describe_parameters().get(), cast(c.input(2), channels.wide).raw(),
                    dscale.raw(), dbias.raw(), channels.epsilon, nullptr, nullptr),
                "cudnnBatchNormalizationBackward");
  });
  cast_into(dscale, c.output(1));
  cast_into(dbias, c.output(2));
}

bool cudnn_takes(const NodeRef& node) {
  const Fact& x = fact_of(node.input(0));
  const bool is_too_large = x.shape && !x.shape->empty() &&
                            (provably_less(kLargestBatch, x.shape->front()) ||
                             (x.has_static_shape() && provably_less(INT32_MAX, product(*x.shape))));
  if (is_too_large) return false;
  const bool is_inference = node.is(op::BatchNormalization) && !node.attrs()[attr::training_mode];
  return node.attrs()[attr::epsilon] >= 0 && (!is_inference || node.output_count() == 1);
}

}  // namespace

void add_normalization(Rules& rules) {
  rules.add(op::Softmax, softmax_kernel(false));
  rules.add(op::SoftmaxGrad, softmax_kernel(false));
  rules.add(op::LogSoftmax, softmax_kernel(true));
  rules.add(op::LogSoftmaxGrad, softmax_kernel(true));
  const auto whole_rows_from = [](int first) {
    return [first](const NodeRef& node) { return has_whole_rows(node, first); };
  };
  rules.add(op::LayerNormalization, [](KernelContext& c) { layer_norm(c, true); })
      .only_if(whole_rows_from(1));
  rules.add(op::RMSNormalization, [](KernelContext& c) { layer_norm(c, false); })
      .only_if(whole_rows_from(1));
  rules.add(op::LayerNormalizationGrad, layer_norm_grad_kernel).only_if(whole_rows_from(2));
  add_aligned(rules, op::BatchNormalization, batch_norm_kernel).only_if(cudnn_takes);
  add_aligned(rules, op::BatchNormalizationGrad, batch_norm_grad_kernel).only_if(cudnn_takes);
}

}  // namespace plait::cuda
