// Softmax and the normalisations, where what they reduce over is contiguous: a row at a time.
#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "builder/scope.h"
#include "ir/axes.h"
#include "runtime/cpu/rules.h"
#include "runtime/cpu/simd/map.h"
#include "runtime/cpu/simd/rows.h"

namespace plait::cpu {
namespace {

// Calls visit(offset) for each row of the output, which has `width` elements.
template <class Visit>
void for_each_row(const KernelContext& c, int64_t width, const Visit& visit) {
  parallel_for(c.output().size() / width, 2 * width + 32, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) visit(row * width);
  });
}

bool along_last_axis(const NodeRef& node) {
  if (!all_ranked_floats(node)) return false;
  const int64_t axis = node.attrs()[attr::axis];
  return axis == -1 || axis == node.input(0).rank() - 1;
}

template <auto row_function>
void softmax_kernel(KernelContext& c) {
  const float* x = c.input(0).data<float>();
  float* y = c.output().data<float>();
  const int64_t width = c.output().dim(-1);
  for_each_row(c, width, [&](int64_t offset) { row_function(x + offset, y + offset, width); });
}

// dx = y * (dy - dot(dy, y)).
void softmax_grad_kernel(KernelContext& c) {
  const float *dy = c.input(0).data<float>(), *y = c.input(1).data<float>();
  float* dx = c.output().data<float>();
  const int64_t width = c.output().dim(-1);
  for_each_row(c, width, [&](int64_t at) {
    const float dot = simd::centered_dot(dy + at, 0, y + at, 0, width);
    simd::normalize(dy + at, dot, 1, y + at, nullptr, dx + at, width);
  });
}

// dx = dy - exp(y) * sum(dy).
void log_softmax_grad_kernel(KernelContext& c) {
  const float *dy = c.input(0).data<float>(), *y = c.input(1).data<float>();
  float* dx = c.output().data<float>();
  const int64_t width = c.output().dim(-1);
  for_each_row(c, width, [&](int64_t at) {
    const simd::MapOperand logarithms{y + at};
    simd::map({simd::MapOp::Exp}, &logarithms, dx + at, width);
    simd::combine(dy + at, 1, dx + at, 0, -simd::sum(dy + at, width), 0, dx + at, width);
  });
}

struct Moments {
  float mean, inverse_deviation;
};

// In two passes, since the mean of squares less the squared mean cancels badly.
Moments moments(const float* x, int64_t count, float epsilon, bool centered = true) {
  const float mean = centered ? simd::sum(x, count) / count : 0;
  return {mean, 1 / std::sqrt(simd::centered_dot(x, mean, x, mean, count) / count + epsilon)};
}

// Whether the inputs from `first_parameter` on, a scale and perhaps a bias, span exactly the axes
// that input 0 is normalised over.
bool parameters_span_row(const NodeRef& node, int first_parameter) {
  if (!all_ranked_floats(node) || !node.output().type().shape) return false;
  const Dims& shape = node.input(0).shape();
  const int axis = normalize_axis(node.attrs()[attr::axis], std::ssize(shape));
  const Dims normalized(shape.begin() + axis, shape.end());
  const Dims& scale = node.input(first_parameter).shape();
  // Against a symbolic size, a size of 1 may turn out to be broadcast.
  const bool spans = scale == normalized || (is_static(scale) && may_equal(scale, normalized) &&
                                             !std::ranges::count(scale, Dim(1)));
  const Value bias = node.input(first_parameter + 1);
  return spans && (!bias || bias.shape() == scale);
}

bool is_plain_layer_norm(const NodeRef& node) {
  return node_of(node).outputs.size() == 1 && parameters_span_row(node, 1);
}

Kernel layer_norm_kernel(const NodeRef& node, std::vector<bool>&) {
  const auto epsilon = static_cast<float>(node.attrs()[attr::epsilon]);
  const bool centered = node.is(op::LayerNormalization);
  return [=](KernelContext& c) {
    const float* x = c.input(0).data<float>();
    const float* scale = c.input(1).data<float>();
    const float* bias = floats_or_null(c, 2);
    float* y = c.output().data<float>();
    const int64_t width = c.input(1).size();
    for_each_row(c, width, [&](int64_t offset) {
      const auto [mean, factor] = moments(x + offset, width, epsilon, centered);
      simd::normalize(x + offset, mean, factor, scale, bias, y + offset, width);
    });
  };
}

// With n the normalised x and g = dy * scale: dx = (g - mean(g) - n * mean(g * n)) / deviation.
void layer_norm_grad_kernel(KernelContext& c) {
  const float *dy = c.input(0).data<float>(), *x = c.input(1).data<float>();
  const float* scale = c.input(2).data<float>();
  float* dx = c.output(0).data<float>();
  const auto epsilon = static_cast<float>(c.attrs()[attr::epsilon]);
  const int64_t width = c.input(2).size(), rows = c.input(0).size() / width;
  // Each block of rows has its own sums, so that the result does not depend on the threads.
  constexpr int64_t kBlockRows = 32;
  const int64_t blocks = pieces_for(rows, kBlockRows);
  auto* sums = static_cast<float*>(host_of(c).scratch(blocks * 2 * width * sizeof(float)));
  parallel_for(blocks, 4 * kBlockRows * width, [&](int64_t begin, int64_t end) {
    std::fill(sums + begin * 2 * width, sums + end * 2 * width, 0.0f);
    for (int64_t row = begin * kBlockRows; row < std::min(rows, end * kBlockRows); ++row) {
      const int64_t at = row * width;
      const auto [mean, factor] = moments(x + at, width, epsilon);
      float* dscale = sums + row / kBlockRows * 2 * width;
      simd::normalize(x + at, mean, factor, dy + at, dscale, dscale, width);
      simd::add_in_place(dscale + width, dy + at, width);
      float* g = dx + at;
      simd::normalize(dy + at, 0, 1, scale, nullptr, g, width);
      const float slope = simd::centered_dot(g, 0, x + at, mean, width) * factor * factor / width;
      simd::combine(g, factor, x + at, mean, -slope * factor, -simd::sum(g, width) / width * factor,
                    g, width);
    }
  });
  simd::sum_columns(sums, 2 * width, blocks, width, c.output(1).data<float>());
  simd::sum_columns(sums + width, 2 * width, blocks, width, c.output(2).data<float>());
}

}  // namespace

void add_row_ops(Rules& rules) {
  rules.kernels.push_back({op::Softmax, always(softmax_kernel<simd::softmax>), along_last_axis});
  rules.kernels.push_back(
      {op::LogSoftmax, always(softmax_kernel<simd::log_softmax>), along_last_axis});
  rules.kernels.push_back({op::SoftmaxGrad, always(softmax_grad_kernel), along_last_axis});
  rules.kernels.push_back({op::LogSoftmaxGrad, always(log_softmax_grad_kernel), along_last_axis});
  rules.kernels.push_back({op::LayerNormalizationGrad, always(layer_norm_grad_kernel),
                           [](const NodeRef& node) { return parameters_span_row(node, 2); }});
  rules.kernels.push_back({op::LayerNormalization, layer_norm_kernel, is_plain_layer_norm});
  rules.kernels.push_back({op::RMSNormalization, layer_norm_kernel, is_plain_layer_norm});
}

}  // namespace plait::cpu
