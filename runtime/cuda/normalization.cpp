// Softmax and layer normalisation.
#include <algorithm>

#include "ir/convert.h"
#include "patterns/fusion/cross_entropy.h"
#include "plait/builder.h"
#include "runtime/cuda/rules.h"

namespace plait::cuda {
namespace {

// The backward ops take (dy, y).
Kernel softmax_kernel(bool logarithm) {
  return [logarithm](KernelContext& c) {
    const bool backward = c.has_input(1);
    launch(kernels::Softmax{
        array_of(c.input(backward ? 1 : 0)), backward ? array_of(c.input(0)) : kernels::Array{},
        array_of(c.output()), lines_along(c.output().shape(), c.attrs()[attr::axis]), logarithm});
  };
}

Value cross_entropy_gradient(Builder& b, const Value& y, const Value& labels, const Value& slopes) {
  return b.scatter_elements(b.exp(y) * b.neg(slopes), labels, slopes,
                            {.axis = -1, .reduction = "add"});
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

}  // namespace

void add_normalization(Rules& rules) {
  rules.add(op::Softmax, softmax_kernel(false));
  rules.add(op::SoftmaxGrad, softmax_kernel(false));
  rules.add(op::LogSoftmax, softmax_kernel(true));
  rules.add(op::LogSoftmaxGrad, softmax_kernel(true));
  rules.fusions.push_back(cross_entropy_fusion(cross_entropy_gradient));
  const auto whole_rows_from = [](int first) {
    return [first](const NodeRef& node) { return has_whole_rows(node, first); };
  };
  rules.add(op::LayerNormalization, [](KernelContext& c) { layer_norm(c, true); })
      .only_if(whole_rows_from(1));
  rules.add(op::RMSNormalization, [](KernelContext& c) { layer_norm(c, false); })
      .only_if(whole_rows_from(1));
  rules.add(op::LayerNormalizationGrad, layer_norm_grad_kernel).only_if(whole_rows_from(2));
}

}  // namespace plait::cuda
