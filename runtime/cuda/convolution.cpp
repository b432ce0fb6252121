// Conv, ConvTranspose and the backward ops of Conv: on cuDNN, or else on a plain kernel.
#include "runtime/cuda/convolution.h"

#include <algorithm>

#include "base/warning.h"
#include "ir/axes.h"
#include "ops/tensor/strided_copy.h"
#include "patterns/fusion/channels_last.h"
#include "runtime/cuda/dnn.h"
#include "runtime/cuda/dnn_graph.h"
#include "runtime/cuda/images.h"
#include "runtime/cuda/map_program.h"
#include "runtime/cuda/op_handles.h"

namespace plait::cuda {
namespace {

using kernels::Unknown;

// Whether cuDNN, which pads both ends of an axis alike, arrives at the same windows.
bool has_even_padding(const Window& window) {
  for (int axis = 0; axis < window.rank(); ++axis) {
    const int64_t room = window.input[axis] + 2 * window.pads_begin[axis] - window.extent(axis);
    if (window.pads_begin[axis] < 0 || room < 0 || room > INT32_MAX / 2) return false;
    if (room / window.strides[axis] + 1 != window.output[axis]) return false;
  }
  return true;
}

// Just what the windows cover, padding included.
Shape covered_shape(const Convolution& p) {
  Shape shape = p.x.shape();
  for (int axis = 0; axis < p.window.rank(); ++axis)
    shape[axis + 2] += p.window.pads_begin[axis] + p.window.overhang(axis);
  return shape;
}

// Fills `to` with zeros, and with `from` moved along each spatial axis by sign * pads_begin.
void copy_shifted(const Tensor& from, Tensor& to, const Window& window, int sign) {
  fill(to, zero_of(to.dtype()));
  copy_window(from, to, to.rank(), [&](int axis) {
    const int64_t shift = axis < 2 ? 0 : sign * window.pads_begin[axis - 2];
    const int64_t start = std::max<int64_t>(shift, 0);
    const int64_t end = std::min(from.dim(axis) + shift, to.dim(axis));
    return AxisWindow{std::max<int64_t>(end - start, 0), {start - shift}, {start}};
  });
}

// Uneven pads are applied to a copy of x, which has no memory yet.
Convolution with_even_pads(Convolution p) {
  if (has_even_padding(p.window)) return p;
  p.x = Tensor::borrow_cuda(p.x.dtype(), covered_shape(p), nullptr);
  std::ranges::fill(p.window.pads_begin, 0);
  return p;
}

bool suits_cudnn(const Tensor& x) {
  const bool has_type = is_float(x.dtype()) && size_of(x.dtype()) > 1;
  return has_type && x.rank() <= 5 && x.size() > 0 && x.size() <= INT32_MAX;
}

// cuDNN takes at least two spatial axes.
DnnGraph::Operands operands_of(const Convolution& p) {
  const auto operand = [&](const Tensor& x) {
    const Ints axes = first_axes(std::max(x.rank(), 4));
    const Tensor image = x.rank() > 3 ? x : x.reshaped({x.dim(0), x.dim(1), x.dim(2), 1});
    return DnnOperand{image, p.has_channels_last ? channels_first(axes) : axes};
  };
  return {operand(p.x), operand(p.w), {}, {}, operand(p.y)};
}

void solve_plainly(Convolution p) {
  Tensor result = p.result();
  const Ints axes = first_axes(result.rank());
  if (p.has_channels_last) {
    for (Tensor* x : {&p.x, &p.w, &p.y}) {
      const Tensor given = std::exchange(*x, temporary(x->dtype(), channels_first(x->shape())));
      if (x != &p.result()) copy_transposed(given, channels_first(axes), *x);
    }
  }
  launch(kernels::Convolve{p.unknown, array_of(p.x), array_of(p.w), array_of(p.y), p.x.dim(0),
                           p.groups, p.w.dim(1), p.w.dim(0) / p.groups, kernel_window(p.window)});
  if (p.has_channels_last) copy_transposed(p.result(), channels_last(axes), result);
}

void solve(KernelContext& c, const Convolution& problem, bool tf32) {
  const auto make = [&] { return ConvolutionSolver(problem, tf32); };
  state_for_shapes<ConvolutionSolver>(c, make).solve(problem);
}

void add_bias(KernelContext& c) {
  if (!c.has_input(2)) return;
  Tensor& y = c.output();
  Shape per_channel(y.rank() - 1, 1);
  per_channel[0] = y.dim(1);
  MapProgram sum;
  const MapProgram::Register product = sum.input(0, y.dtype());
  sum.apply(MapOp::Add, product, sum.input(1, y.dtype()));
  run_program(sum, {y, c.input(2).reshaped(per_channel)}, y);
}

}  // namespace

Convolution convolution_of(const Attributes& attrs, Unknown unknown, const Tensor& x,
                           const Tensor& w, const Tensor& y, bool has_channels_last) {
  const auto shape_of = [&](const Tensor& image) {
    return has_channels_last ? channels_first(image.shape()) : image.shape();
  };
  const Window window = conv_window(attrs, shape_of(x), shape_of(w));
  return {unknown, x, w, y, window, attrs[attr::group], has_channels_last};
}

ConvolutionSolver::ConvolutionSolver(const Convolution& problem, bool tf32) {
  if (problem.has_channels_last && !has_even_padding(problem.window)) return;
  const Convolution p = with_even_pads(problem);
  if (!suits_cudnn(p.x) || !suits_cudnn(p.w) || !suits_cudnn(p.y)) return;
  graph_ = DnnGraph::convolution(p.unknown, operands_of(p), p.window, {.tf32 = tf32});
  if (graph_) return;
  warn(
      message("cuDNN has no engine for the convolution of {} by {}, so it runs on a plain kernel "
              "that is far slower",
              problem.x, problem.w));
}

void ConvolutionSolver::solve(Convolution given) const {
  if (given.x.size() == 0 || given.w.size() == 0 || given.y.size() == 0)
    return fill(given.result(), zero_of(given.x.dtype()));
  if (!graph_) return solve_plainly(given);
  if (has_even_padding(given.window)) return graph_->run(operands_of(given));
  Convolution p = with_even_pads(given);
  p.x = temporary(p.x.dtype(), p.x.shape());
  if (p.unknown != Unknown::X) copy_shifted(given.x, p.x, given.window, 1);
  graph_->run(operands_of(p));
  if (p.unknown == Unknown::X) copy_shifted(p.x, given.x, given.window, -1);
}

void add_convolution(Rules& rules, bool tf32) {
  add_aligned(rules, op::Conv, [tf32](KernelContext& c) {
    solve(c, convolution_of(c.attrs(), Unknown::Y, c.input(0), c.input(1), c.output(), false),
          tf32);
    add_bias(c);
  });
  const auto add_gradients = [&](const std::string& of_x, const std::string& of_w, bool is_last) {
    add_aligned(rules, of_x, [=](KernelContext& c) {
      solve(c, convolution_of(c.attrs(), Unknown::X, c.output(), c.input(1), c.input(0), is_last),
            tf32);
    });
    add_aligned(rules, of_w, [=](KernelContext& c) {
      solve(c, convolution_of(c.attrs(), Unknown::W, c.input(1), c.output(), c.input(0), is_last),
            tf32);
    });
  };
  add_gradients(op::ConvInputGrad, op::ConvWeightGrad, false);
  add_gradients(op::cuda::ConvInputGrad, op::cuda::ConvWeightGrad, true);
  add_aligned(rules, op::ConvTranspose, [tf32](KernelContext& c) {
    const Tensor &y = c.input(0), &w = c.input(1);
    const Window window = transposed_window(c.attrs(), y.shape(), w.shape());
    solve(c, {Unknown::X, c.output(), w, y, window, c.attrs()[attr::group]}, tf32);
    add_bias(c);
  });
}

}  // namespace plait::cuda
