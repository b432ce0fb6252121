// cuDNN's convolution and its two gradients.
#include <algorithm>

#include "cudnn_objects.h"
#include "streams.h"

namespace cuda_emulator {
namespace {

struct Settings {
  Window window;
  Real compute = Real::Float;
  int groups = 1;
  cudnnMathType_t math = CUDNN_DEFAULT_MATH;
};

Descriptors<cudnnConvolutionDescriptor_t, Settings> convolutions;

// Each of the three routines finds one of these from the other two.
enum Role { X, W, Y };

// In each routine, algorithm 0 needs no workspace and algorithm 1 does. No other is supported.
// Algorithm 1 has no form for the tensor cores, so it is listed with the math that it needs.
constexpr int kAlgorithms = 2;

class Convolution {
 public:
  Convolution(cudnnHandle_t handle, cudnnConvolutionDescriptor_t descriptor,
              cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w, cudnnTensorDescriptor_t y)
      : stream_(stream_of(handle)),
        settings_(convolutions[descriptor]),
        layouts_{layout_of(x), layout_of(w), layout_of(y)} {
    const Sizes& filter = layouts_[W].dims;
    const Real type = layouts_[X].type;
    require(filter.size() == layouts_[X].dims.size() && layouts_[W].type == type,
            CUDNN_STATUS_BAD_PARAM, "x and w differ in their type or their number of dimensions");
    settings_.window.size.assign(filter.begin() + 2, filter.end());
    check_window(settings_.window, layouts_[X], layouts_[Y]);
    require(layouts_[X].dims[1] == filter[1] * settings_.groups &&
                layouts_[Y].dims[1] == filter[0] && filter[0] % settings_.groups == 0,
            CUDNN_STATUS_BAD_PARAM, "the channels of x, w and y do not fit {} groups",
            settings_.groups);
    require(settings_.compute == (type == Real::Double ? type : Real::Float),
            CUDNN_STATUS_NOT_SUPPORTED, "the compute type does not go with the tensors' type");
  }

  size_t workspace_bytes(int algorithm) const {
    require(algorithm < kAlgorithms, CUDNN_STATUS_NOT_SUPPORTED, "algorithm {} is not supported",
            algorithm);
    return algorithm * (layouts_[W].count() + layouts_[Y].pixels()) * sizeof(int);
  }

  // As in the real list, what is not supported comes last, with a status that says so.
  template <class Performance>
  void rank_algorithms(int requested, int* returned, Performance* results) const {
    require(requested >= 1, CUDNN_STATUS_BAD_PARAM, "{} algorithms were asked for", requested);
    *returned = std::min(requested, kAlgorithms + 1);
    for (int i = 0; i < *returned; ++i) {
      const bool supported = i < kAlgorithms;
      const int algorithm = supported ? kAlgorithms - 1 - i : i;
      results[i] = {
          .algo = static_cast<decltype(Performance::algo)>(algorithm),
          .status = supported ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED,
          .time = -1,
          .memory = supported ? workspace_bytes(algorithm) : 0,
          .determinism = algorithm == 1 ? CUDNN_DETERMINISTIC : CUDNN_NON_DETERMINISTIC,
          .mathType = algorithm == 1 && uses_tensor_cores() ? CUDNN_DEFAULT_MATH : settings_.math};
    }
  }

  template <Role kResult>
  void run(const void* x, const void* w, const void* y, const void* alpha, const void* beta,
           int algorithm, void* workspace, size_t bytes) const {
    const size_t needed = workspace_bytes(algorithm);
    require(algorithm == 0 || !uses_tensor_cores(), CUDNN_STATUS_NOT_SUPPORTED,
            "algorithm {} does not go with the descriptor's type of math", algorithm);
    require(x && w && y, CUDNN_STATUS_BAD_PARAM, "a tensor is null");
    require(bytes >= needed, CUDNN_STATUS_BAD_PARAM, "the workspace needs {} bytes, got {}", needed,
            bytes);
    enqueue(stream_, [=, *this, blend = Blend(layouts_[X].type, alpha, beta)] {
      const Operand all[] = {layouts_[X].operand("x", x), layouts_[W].operand("w", w),
                             layouts_[Y].operand("y", y)};
      check_operands({all[(kResult + 1) % 3], all[(kResult + 2) % 3]},
                     {all[kResult], {"the workspace", workspace, bytes}});
      spoil_workspace(workspace, needed);
      std::vector<double> values[3];
      for (const Role role : {X, W, Y}) {
        values[role] = role == kResult ? std::vector<double>(layouts_[role].count())
                                       : read(role, all[role].data);
      }
      accumulate<kResult>(values);
      blend.store(layouts_[X].type, values[kResult].data(), values[kResult].size(),
                  const_cast<void*>(all[kResult].data));
    });
  }

 private:
  bool uses_tensor_cores() const { return settings_.math == CUDNN_TENSOR_OP_MATH; }

  // On sm_80, every math type but CUDNN_FMA_MATH lets float32 be rounded for the tensor cores.
  std::vector<double> read(Role role, const void* data) const {
    std::vector<double> values = layouts_[role].load(data);
    if (layouts_[role].type == Real::Float && settings_.math != CUDNN_FMA_MATH) {
      round_to_tf32(values);
    }
    return values;
  }

  template <Role kResult>
  void accumulate(std::vector<double>* values) const {
    const std::vector<Contact> contacts = contacts_of(settings_.window, layouts_[X], layouts_[Y]);
    const int filters = layouts_[W].dims[0], depth = layouts_[W].dims[1];
    for (int64_t plane = 0; plane < int64_t{layouts_[Y].dims[0]} * filters; ++plane) {
      const int64_t image = plane / filters, filter = plane % filters;
      const int64_t group = filter / (filters / settings_.groups);
      for (int c = 0; c < depth; ++c) {
        const int64_t input_plane = (image * settings_.groups + group) * depth + c;
        double* x = &values[X][input_plane * layouts_[X].pixels()];
        double* w = &values[W][(filter * depth + c) * layouts_[W].pixels()];
        double* y = &values[Y][plane * layouts_[Y].pixels()];
        for (const Contact& at : contacts) {
          if constexpr (kResult == X) x[at.x] += w[at.tap] * y[at.y];
          if constexpr (kResult == W) w[at.tap] += x[at.x] * y[at.y];
          if constexpr (kResult == Y) y[at.y] += x[at.x] * w[at.tap];
        }
      }
    }
  }

  cudaStream_t stream_;
  Settings settings_;
  Layout layouts_[3];
};

}  // namespace
}  // namespace cuda_emulator

using namespace cuda_emulator;

cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t* descriptor) {
  return cudnn_call([&] { *descriptor = convolutions.add(); });
}

cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t descriptor) {
  return cudnn_call([&] { convolutions.remove(descriptor); });
}

cudnnStatus_t cudnnSetConvolutionNdDescriptor(cudnnConvolutionDescriptor_t descriptor, int axes,
                                              const int* padding, const int* stride,
                                              const int* dilation, cudnnConvolutionMode_t mode,
                                              cudnnDataType_t compute) {
  return cudnn_call([&] {
    require(mode == CUDNN_CROSS_CORRELATION, CUDNN_STATUS_NOT_SUPPORTED,
            "only cross-correlation is emulated");
    for (int axis = 0; axis < axes; ++axis) {
      require(padding[axis] >= 0 && stride[axis] > 0 && dilation[axis] > 0, CUDNN_STATUS_BAD_PARAM,
              "axis {} has the padding {}, the stride {} and the dilation {}", axis, padding[axis],
              stride[axis], dilation[axis]);
    }
    convolutions[descriptor].window = {.padding = Sizes(padding, padding + axes),
                                       .stride = Sizes(stride, stride + axes),
                                       .dilation = Sizes(dilation, dilation + axes)};
    convolutions[descriptor].compute = real_of(compute);
  });
}

cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t descriptor, int groups) {
  return cudnn_call([&] {
    require(groups > 0, CUDNN_STATUS_BAD_PARAM, "the number of groups is {}", groups);
    convolutions[descriptor].groups = groups;
  });
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t descriptor,
                                          cudnnMathType_t math) {
  return cudnn_call([&] { convolutions[descriptor].math = math; });
}

// Each routine has three entry points. They differ only in the signatures that cuDNN gives them,
// and all hand their operands to Convolution in the order x, w, y.

// Forward

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
    cudnnConvolutionDescriptor_t descriptor, cudnnTensorDescriptor_t y, int requested,
    int* returned, cudnnConvolutionFwdAlgoPerf_t* results) {
  return cudnn_call([&] {
    Convolution(handle, descriptor, x, w, y).rank_algorithms(requested, returned, results);
  });
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnFilterDescriptor_t w,
    cudnnConvolutionDescriptor_t descriptor, cudnnTensorDescriptor_t y,
    cudnnConvolutionFwdAlgo_t algorithm, size_t* bytes) {
  return cudnn_call(
      [&] { *bytes = Convolution(handle, descriptor, x, w, y).workspace_bytes(algorithm); });
}

cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha,
                                      cudnnTensorDescriptor_t x_layout, const void* x,
                                      cudnnFilterDescriptor_t w_layout, const void* w,
                                      cudnnConvolutionDescriptor_t descriptor,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* workspace,
                                      size_t bytes, const void* beta,
                                      cudnnTensorDescriptor_t y_layout, void* y) {
  return cudnn_call([&] {
    Convolution(handle, descriptor, x_layout, w_layout, y_layout)
        .run<Y>(x, w, y, alpha, beta, algorithm, workspace, bytes);
  });
}

// The gradient of the data

cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(
    cudnnHandle_t handle, cudnnFilterDescriptor_t w, cudnnTensorDescriptor_t dy,
    cudnnConvolutionDescriptor_t descriptor, cudnnTensorDescriptor_t dx, int requested,
    int* returned, cudnnConvolutionBwdDataAlgoPerf_t* results) {
  return cudnn_call([&] {
    Convolution(handle, descriptor, dx, w, dy).rank_algorithms(requested, returned, results);
  });
}

cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(
    cudnnHandle_t handle, cudnnFilterDescriptor_t w, cudnnTensorDescriptor_t dy,
    cudnnConvolutionDescriptor_t descriptor, cudnnTensorDescriptor_t dx,
    cudnnConvolutionBwdDataAlgo_t algorithm, size_t* bytes) {
  return cudnn_call(
      [&] { *bytes = Convolution(handle, descriptor, dx, w, dy).workspace_bytes(algorithm); });
}

cudnnStatus_t cudnnConvolutionBackwardData(cudnnHandle_t handle, const void* alpha,
                                           cudnnFilterDescriptor_t w_layout, const void* w,
                                           cudnnTensorDescriptor_t dy_layout, const void* dy,
                                           cudnnConvolutionDescriptor_t descriptor,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void* workspace,
                                           size_t bytes, const void* beta,
                                           cudnnTensorDescriptor_t dx_layout, void* dx) {
  return cudnn_call([&] {
    Convolution(handle, descriptor, dx_layout, w_layout, dy_layout)
        .run<X>(dx, w, dy, alpha, beta, algorithm, workspace, bytes);
  });
}

// The gradient of the filter

cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnTensorDescriptor_t dy,
    cudnnConvolutionDescriptor_t descriptor, cudnnFilterDescriptor_t dw, int requested,
    int* returned, cudnnConvolutionBwdFilterAlgoPerf_t* results) {
  return cudnn_call([&] {
    Convolution(handle, descriptor, x, dw, dy).rank_algorithms(requested, returned, results);
  });
}

cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    cudnnHandle_t handle, cudnnTensorDescriptor_t x, cudnnTensorDescriptor_t dy,
    cudnnConvolutionDescriptor_t descriptor, cudnnFilterDescriptor_t dw,
    cudnnConvolutionBwdFilterAlgo_t algorithm, size_t* bytes) {
  return cudnn_call(
      [&] { *bytes = Convolution(handle, descriptor, x, dw, dy).workspace_bytes(algorithm); });
}

cudnnStatus_t cudnnConvolutionBackwardFilter(cudnnHandle_t handle, const void* alpha,
                                             cudnnTensorDescriptor_t x_layout, const void* x,
                                             cudnnTensorDescriptor_t dy_layout, const void* dy,
                                             cudnnConvolutionDescriptor_t descriptor,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm,
                                             void* workspace, size_t bytes, const void* beta,
                                             cudnnFilterDescriptor_t dw_layout, void* dw) {
  return cudnn_call([&] {
    Convolution(handle, descriptor, x_layout, dw_layout, dy_layout)
        .run<W>(x, dw, dy, alpha, beta, algorithm, workspace, bytes);
  });
}
