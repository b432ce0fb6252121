// MaxPool and its backward op, AveragePool, and RoiAlign.
#include <algorithm>
#include <bit>

#include "ops/nn/regions.h"
#include "runtime/cuda/dnn.h"

namespace plait::cuda {
namespace {

using kernels::Pool;

// cuDNN gives no indices, and has neither dilation nor windows that lie wholly in the padding.
bool cudnn_takes(const KernelContext& c, const Window& window) {
  const Tensor &x = c.input(0), &y = c.output();
  const auto is_one = [](int64_t dilation) { return dilation == 1; };
  return c.output_count() == 1 && x.dtype() != DType::BFloat16 &&
         suits_cudnn(x.dtype(), x.shape()) && suits_cudnn(y.dtype(), y.shape()) &&
         window.pads_begin == window.pads_end && has_even_padding(window) &&
         std::ranges::all_of(window.dilations, is_one) &&
         std::ranges::equal(window.pads_begin, window.kernel, std::less());
}

struct CudnnPooling {
  CudnnPooling(const KernelContext& c, const Window& window, Pool::Kind kind)
      : x(describe_tensor(c.input(0).dtype(), c.input(0).shape())),
        y(describe_tensor(c.output().dtype(), c.output().shape())),
        pooling(create(cudnnCreatePoolingDescriptor, cudnnDestroyPoolingDescriptor)) {
    const cudnnPoolingMode_t average = kind == Pool::AverageWithPads
                                           ? CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING
                                           : CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING;
    check_cudnn(
        cudnnSetPoolingNdDescriptor(
            pooling.get(), kind == Pool::Max ? CUDNN_POOLING_MAX : average, CUDNN_PROPAGATE_NAN,
            std::max(window.rank(), 2), padded_list(window.kernel, 2, 1).data(),
            padded_list(window.pads_begin, 2, 0).data(), padded_list(window.strides, 2, 1).data()),
        "cudnnSetPoolingNdDescriptor");
  }

  std::shared_ptr<cudnnTensorStruct> x, y;
  std::shared_ptr<cudnnPoolingStruct> pooling;
};

void pool(KernelContext& c, Pool::Kind kind) {
  const Tensor& x = c.input(0);
  Tensor& y = c.output();
  const Window window = pool_window(c.attrs(), x.shape());
  if (cudnn_takes(c, window)) {
    const CudnnPooling& made =
        state_for_shapes<CudnnPooling>(c, [&] { return CudnnPooling(c, window, kind); });
    return check_cudnn(
        cudnnPoolingForward(cudnn(), made.pooling.get(), one_for(x.dtype()), made.x.get(), x.raw(),
                            zero_for(x.dtype()), made.y.get(), y.raw()),
        "cudnnPoolingForward");
  }
  Pool own{kind, array_of(x), array_of(y), x.dim(0) * x.dim(1), kernel_window(window)};
  if (c.output_count() > 1) {
    own.indices = c.output(1).data<int64_t>();
    own.column_major = c.attrs()[attr::storage_order] != 0;
  }
  launch(own);
}

// (dy, x) -> dx. cuDNN does not promise which of equal maxima it would choose.
void max_pool_grad_kernel(KernelContext& c) {
  const Tensor &dy = c.input(0), &x = c.input(1);
  const kernels::Window window = kernel_window(pool_window(c.attrs(), x.shape()));
  const int64_t planes = x.dim(0) * x.dim(1);
  Tensor indices = temporary(DType::Int64, dy.shape());
  launch(Pool{Pool::Max, array_of(x), array_of(temporary(x.dtype(), dy.shape())), planes, window,
              indices.data<int64_t>()});
  launch(
      kernels::Unpool{array_of(dy), indices.data<int64_t>(), array_of(c.output()), planes, window});
}

std::string describe_region(const kernels::Fault& fault) {
  if (fault.values[0])
    return message("a region spans {} cells", std::bit_cast<double>(fault.values[1]));
  return message("batch index {} is outside [0, {})", fault.values[1], fault.values[2]);
}

void roi_align_kernel(KernelContext& c) {
  const AlignSettings settings(c.attrs());
  const Tensor& x = c.input(0);
  launch(kernels::AlignRegions{.x = array_of(x),
                               .corners = array_of(c.input(1)),
                               .samples = array_of(c.input(2)),
                               .y = array_of(c.output()),
                               .regions = c.output().dim(0),
                               .batch = x.dim(0),
                               .channels = x.dim(1),
                               .sizes = {x.dim(2), x.dim(3)},
                               .bins = {settings.bins[0], settings.bins[1]},
                               .samples_per_bin = settings.samples,
                               .most_samples = AlignSettings::kMostSamples,
                               .scale = settings.scale,
                               .takes_max = settings.takes_max,
                               .half_pixel = settings.half_pixel,
                               .site = Queue::current()->fault_site(describe_region)});
}

}  // namespace

void add_pooling(Rules& rules) {
  add_aligned(rules, op::MaxPool, [](KernelContext& c) { pool(c, Pool::Max); });
  rules.add(op::MaxPoolGrad, max_pool_grad_kernel);
  rules.add(op::RoiAlign, roi_align_kernel);
  add_aligned(rules, op::AveragePool, [](KernelContext& c) {
    pool(c, c.attrs()[attr::count_include_pad] ? Pool::AverageWithPads : Pool::Average);
  });
}

}  // namespace plait::cuda
