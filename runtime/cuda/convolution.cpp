// Conv, ConvTranspose and the backward ops of Conv. Each finds one of a convolution's x, w and y
// from the other two.
#include <algorithm>

#include "base/warning.h"
#include "ir/convert.h"
#include "ops/tensor/strided_copy.h"
#include "runtime/cuda/dnn.h"
#include "runtime/cuda/map_program.h"

namespace plait::cuda {
namespace {

using kernels::Unknown;

constexpr size_t kMaxWorkspace = size_t{1} << 30;

struct Problem {
  Unknown unknown;
  Tensor x, w, y;
  Window window;
  int64_t groups;

  Tensor& result() {
    if (unknown == Unknown::X) return x;
    return unknown == Unknown::W ? w : y;
  }
};

// Winograd's transforms and Fourier's lose several digits, and spread a NaN to its neighbours.

bool is_direct(cudnnConvolutionFwdAlgo_t algorithm) {
  return algorithm <= CUDNN_CONVOLUTION_FWD_ALGO_DIRECT;
}

bool is_direct(cudnnConvolutionBwdDataAlgo_t algorithm) {
  return algorithm <= CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
}

bool is_direct(cudnnConvolutionBwdFilterAlgo_t algorithm) {
  return algorithm <= CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1 ||
         algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3;
}

// cuDNN's descriptors and algorithm for one problem. The pads are even.
class CudnnConvolution {
 public:
  CudnnConvolution(const Problem& p, bool tf32)
      : x_(describe_tensor(p.x.dtype(), p.x.shape())),
        y_(describe_tensor(p.y.dtype(), p.y.shape())),
        w_(create(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor)),
        convolution_(create(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor)) {
    const DType dtype = p.x.dtype();
    const std::vector<int> filter = padded_list(p.w.shape(), 4, 1);
    const int rank = static_cast<int>(filter.size());
    check_cudnn(cudnnSetFilterNdDescriptor(w_.get(), cudnn_type(dtype), CUDNN_TENSOR_NCHW, rank,
                                           filter.data()),
                "cudnnSetFilterNdDescriptor");
    check_cudnn(cudnnSetConvolutionNdDescriptor(
                    convolution_.get(), rank - 2, padded_list(p.window.pads_begin, 2, 0).data(),
                    padded_list(p.window.strides, 2, 1).data(),
                    padded_list(p.window.dilations, 2, 1).data(), CUDNN_CROSS_CORRELATION,
                    cudnn_type(widened(dtype))),
                "cudnnSetConvolutionNdDescriptor");
    check_cudnn(cudnnSetConvolutionGroupCount(convolution_.get(), static_cast<int>(p.groups)),
                "cudnnSetConvolutionGroupCount");
    // By default cuDNN would use TF32.
    cudnnMathType_t math = size_of(dtype) == 2 ? CUDNN_TENSOR_OP_MATH : CUDNN_DEFAULT_MATH;
    if (dtype == DType::Float32 && !tf32) math = CUDNN_FMA_MATH;
    is_exact_ = math == CUDNN_FMA_MATH;
    set_math(math);

    if (p.unknown == Unknown::Y) {
      choose<cudnnConvolutionFwdAlgoPerf_t>(cudnnGetConvolutionForwardAlgorithm_v7,
                                            cudnnGetConvolutionForwardWorkspaceSize, x_, w_, y_);
    } else if (p.unknown == Unknown::X) {
      choose<cudnnConvolutionBwdDataAlgoPerf_t>(cudnnGetConvolutionBackwardDataAlgorithm_v7,
                                                cudnnGetConvolutionBackwardDataWorkspaceSize, w_,
                                                y_, x_);
    } else {
      choose<cudnnConvolutionBwdFilterAlgoPerf_t>(cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                                                  cudnnGetConvolutionBackwardFilterWorkspaceSize,
                                                  x_, y_, w_);
    }
  }

  bool has_algorithm() const { return algorithm_.has_value(); }

  void run(Problem& p) const {
    void* workspace = Queue::current()->scratch(workspace_bytes_);
    const void *one = one_for(p.x.dtype()), *zero = zero_for(p.x.dtype());
    if (p.unknown == Unknown::Y) {
      check_cudnn(
          cudnnConvolutionForward(cudnn(), one, x_.get(), p.x.raw(), w_.get(), p.w.raw(),
                                  convolution_.get(), cudnnConvolutionFwdAlgo_t(*algorithm_),
                                  workspace, workspace_bytes_, zero, y_.get(), p.y.raw()),
          "cudnnConvolutionForward");
    } else if (p.unknown == Unknown::X) {
      check_cudnn(cudnnConvolutionBackwardData(
                      cudnn(), one, w_.get(), p.w.raw(), y_.get(), p.y.raw(), convolution_.get(),
                      cudnnConvolutionBwdDataAlgo_t(*algorithm_), workspace, workspace_bytes_, zero,
                      x_.get(), p.x.raw()),
                  "cudnnConvolutionBackwardData");
    } else {
      check_cudnn(cudnnConvolutionBackwardFilter(
                      cudnn(), one, x_.get(), p.x.raw(), y_.get(), p.y.raw(), convolution_.get(),
                      cudnnConvolutionBwdFilterAlgo_t(*algorithm_), workspace, workspace_bytes_,
                      zero, w_.get(), p.w.raw()),
                  "cudnnConvolutionBackwardFilter");
    }
  }

 private:
  static bool is_unsupported(cudnnStatus_t status) {
    return CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED;
  }

  void set_math(cudnnMathType_t math) {
    check_cudnn(cudnnSetConvolutionMathType(convolution_.get(), math),
                "cudnnSetConvolutionMathType");
  }

  // The first that cuDNN's heuristic names and that fits. Deterministic ones go before the others,
  // and among each, direct ones.
  template <class Candidate>
  void choose(auto list, auto measure, const auto& first, const auto& second, const auto& result) {
    constexpr int kMostCandidates = 8;
    std::vector<Candidate> candidates(kMostCandidates);
    int count = 0;
    const cudnnStatus_t listed = list(cudnn(), first.get(), second.get(), convolution_.get(),
                                      result.get(), kMostCandidates, &count, candidates.data());
    if (is_unsupported(listed)) return;
    check_cudnn(listed, "listing cuDNN's algorithms");
    candidates.resize(count);
    std::ranges::stable_sort(candidates, {}, [](const Candidate& each) {
      return std::pair(each.determinism != CUDNN_DETERMINISTIC, !is_direct(each.algo));
    });
    for (const Candidate& candidate : candidates) {
      if (candidate.status != CUDNN_STATUS_SUCCESS) continue;
      // An algorithm is listed for one type of math, and may not exist for another.
      const bool rounds = candidate.mathType == CUDNN_TENSOR_OP_MATH ||
                          candidate.mathType == CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION;
      if (is_exact_ && rounds) continue;
      if (!is_exact_) set_math(candidate.mathType);
      const cudnnStatus_t measured = measure(cudnn(), first.get(), second.get(), convolution_.get(),
                                             result.get(), candidate.algo, &workspace_bytes_);
      if (is_unsupported(measured)) continue;
      check_cudnn(measured, "asking for cuDNN's workspace");
      if (workspace_bytes_ > kMaxWorkspace) continue;
      algorithm_ = candidate.algo;
      return;
    }
  }

  std::shared_ptr<cudnnTensorStruct> x_, y_;
  std::shared_ptr<cudnnFilterStruct> w_;
  std::shared_ptr<cudnnConvolutionStruct> convolution_;
  std::optional<int> algorithm_;
  size_t workspace_bytes_ = 0;
  bool is_exact_ = false;
};

// Just what the windows cover, padding included.
Shape covered_shape(const Problem& p) {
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

// False if cuDNN does not take the problem. Uneven pads are applied to a copy of x.
bool solve_with_cudnn(KernelContext& c, Problem& given, bool tf32) {
  const bool is_even = has_even_padding(given.window);
  const Shape x_shape = is_even ? given.x.shape() : covered_shape(given);
  const auto suits = [&](const Shape& shape) { return suits_cudnn(given.x.dtype(), shape); };
  if (!suits(x_shape) || !suits(given.w.shape()) || !suits(given.y.shape())) return false;
  Problem p = given;
  if (!is_even) {
    p.x = temporary(given.x.dtype(), x_shape);
    std::ranges::fill(p.window.pads_begin, 0);
  }
  const CudnnConvolution& convolution = state_for_shapes<CudnnConvolution>(c, [&] {
    CudnnConvolution made(p, tf32);
    if (!made.has_algorithm())
      warn(
          message("cuDNN has no algorithm for the convolution of {} by {}, so it runs on a plain "
                  "kernel that is far slower",
                  p.x, p.w));
    return made;
  });
  if (!convolution.has_algorithm()) return false;
  if (!is_even && p.unknown != Unknown::X) copy_shifted(given.x, p.x, given.window, 1);
  convolution.run(p);
  if (!is_even && p.unknown == Unknown::X) copy_shifted(p.x, given.x, given.window, -1);
  return true;
}

void solve(KernelContext& c, Problem p, bool tf32) {
  if (p.x.size() == 0 || p.w.size() == 0 || p.y.size() == 0)
    return fill(p.result(), zero_of(p.x.dtype()));
  if (solve_with_cudnn(c, p, tf32)) return;
  launch(kernels::Convolve{p.unknown, array_of(p.x), array_of(p.w), array_of(p.y), p.x.dim(0),
                           p.groups, p.w.dim(1), p.w.dim(0) / p.groups, kernel_window(p.window)});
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

void solve_conv(KernelContext& c, Unknown unknown, const Tensor& x, const Tensor& w,
                const Tensor& y, bool tf32) {
  const Window window = conv_window(c.attrs(), x.shape(), w.shape());
  solve(c, {unknown, x, w, y, window, c.attrs()[attr::group]}, tf32);
}

}  // namespace

void add_convolution(Rules& rules, bool tf32) {
  add_aligned(rules, op::Conv, [tf32](KernelContext& c) {
    solve_conv(c, Unknown::Y, c.input(0), c.input(1), c.output(), tf32);
    add_bias(c);
  });
  add_aligned(rules, op::ConvInputGrad, [tf32](KernelContext& c) {
    solve_conv(c, Unknown::X, c.output(), c.input(1), c.input(0), tf32);
  });
  add_aligned(rules, op::ConvWeightGrad, [tf32](KernelContext& c) {
    solve_conv(c, Unknown::W, c.input(1), c.output(), c.input(0), tf32);
  });
  add_aligned(rules, op::ConvTranspose, [tf32](KernelContext& c) {
    const Tensor &y = c.input(0), &w = c.input(1);
    const Window window = transposed_window(c.attrs(), y.shape(), w.shape());
    solve(c, {Unknown::X, c.output(), w, y, window, c.attrs()[attr::group]}, tf32);
    add_bias(c);
  });
}

}  // namespace plait::cuda
