#include "cudnn_objects.h"

#include "streams.h"

namespace cuda_emulator {
namespace {

Descriptors<cudnnHandle_t, cudaStream_t> handles;
Descriptors<cudnnTensorDescriptor_t, Layout> tensors;
Descriptors<cudnnFilterDescriptor_t, Layout> filters;

Layout make_layout(cudnnDataType_t type, int rank, const int* dims) {
  require(rank >= 3, CUDNN_STATUS_BAD_PARAM, "a descriptor cannot have {} dimensions", rank);
  require(rank <= CUDNN_DIM_MAX, CUDNN_STATUS_NOT_SUPPORTED, "{} dimensions are too many", rank);
  int64_t count = 1;
  for (int axis = 0; axis < rank; ++axis) {
    require(dims[axis] > 0, CUDNN_STATUS_BAD_PARAM, "dimension {} is {}", axis, dims[axis]);
    count *= dims[axis];
    require(count <= INT32_MAX, CUDNN_STATUS_NOT_SUPPORTED, "a tensor has over 2^31 elements");
  }
  return {real_of(type), Sizes(dims, dims + rank)};
}

const Layout& usable(const Layout& layout) {
  require(layout.dims.size() == 4 || layout.dims.size() == 5, CUDNN_STATUS_BAD_PARAM,
          "a descriptor needs 4 or 5 dimensions, got {}", layout.dims.size());
  return layout;
}

}  // namespace

int64_t Layout::pixels() const {
  int64_t product = 1;
  for (size_t axis = 2; axis < dims.size(); ++axis) product *= dims[axis];
  return product;
}

Operand Layout::operand(const char* name, const void* data) const {
  require(uintptr_t(data) % 16 == 0, cudaErrorMisalignedAddress,
          "cuDNN's operand {} is not aligned to 16 bytes", name);
  return {name, data, count() * size_of(type)};
}

Real real_of(cudnnDataType_t type) {
  if (type == CUDNN_DATA_HALF) return Real::Half;
  if (type == CUDNN_DATA_BFLOAT16) return Real::Bfloat16;
  if (type == CUDNN_DATA_FLOAT) return Real::Float;
  require(type == CUDNN_DATA_DOUBLE, CUDNN_STATUS_NOT_SUPPORTED, "the type {} is not emulated",
          int{type});
  return Real::Double;
}

cudaStream_t stream_of(cudnnHandle_t handle) {
  return handles[handle];
}

Layout layout_of(cudnnTensorDescriptor_t tensor) {
  return usable(tensors[tensor]);
}

Layout layout_of(cudnnFilterDescriptor_t filter) {
  return usable(filters[filter]);
}

void check_window(const Window& window, const Layout& x, const Layout& y) {
  require(x.dims.size() == window.stride.size() + 2 && y.dims.size() == x.dims.size(),
          CUDNN_STATUS_BAD_PARAM, "the descriptors differ in their number of dimensions");
  require(x.type == y.type && x.dims[0] == y.dims[0], CUDNN_STATUS_BAD_PARAM,
          "x and y differ in their type or their number of images");
  for (size_t axis = 0; axis < window.stride.size(); ++axis) {
    const int64_t reach = int64_t{window.size[axis] - 1} * window.dilation[axis] + 1;
    const int64_t room = x.dims[axis + 2] + int64_t{2} * window.padding[axis] - reach;
    require(room >= 0, CUDNN_STATUS_BAD_PARAM, "the window is larger than the padded input");
    require(y.dims[axis + 2] == room / window.stride[axis] + 1, CUDNN_STATUS_BAD_PARAM,
            "y needs the size {} on axis {}, got {}", room / window.stride[axis] + 1, axis + 2,
            y.dims[axis + 2]);
  }
}

std::vector<Contact> contacts_of(const Window& window, const Layout& x, const Layout& y) {
  std::vector<Contact> contacts{{0, 0, 0}};
  for (size_t axis = 0; axis < window.size.size(); ++axis) {
    const int inputs = x.dims[axis + 2], taps = window.size[axis], outputs = y.dims[axis + 2];
    std::vector<Contact> longer;
    for (const Contact& outer : contacts) {
      for (int tap = 0; tap < taps; ++tap) {
        for (int out = 0; out < outputs; ++out) {
          const int64_t in = int64_t{out} * window.stride[axis] +
                             int64_t{tap} * window.dilation[axis] - window.padding[axis];
          if (in < 0 || in >= inputs) continue;
          longer.push_back(
              {outer.x * inputs + int(in), outer.tap * taps + tap, outer.y * outputs + out});
        }
      }
    }
    contacts = std::move(longer);
  }
  return contacts;
}

}  // namespace cuda_emulator

using namespace cuda_emulator;

const char* cudnnGetErrorString(cudnnStatus_t status) {
  return reason_for(status);
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return cudnn_call([&] {
    require_no_capture("cudnnCreate");
    *handle = handles.add();
  });
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return cudnn_call([&] {
    require_no_capture("cudnnDestroy");
    handles.remove(handle);
    spoil_captures();
    synchronize_device();
  });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return cudnn_call([&] { handles[handle] = stream; });
}

cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* tensor) {
  return cudnn_call([&] { *tensor = tensors.add(); });
}

cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t tensor) {
  return cudnn_call([&] { tensors.remove(tensor); });
}

cudnnStatus_t cudnnSetTensorNdDescriptor(cudnnTensorDescriptor_t tensor, cudnnDataType_t type,
                                         int rank, const int* dims, const int* strides) {
  return cudnn_call([&] {
    const Layout layout = make_layout(type, rank, dims);
    for (int axis = rank - 1, packed = 1; axis >= 0; packed *= dims[axis--]) {
      require(strides[axis] == packed, CUDNN_STATUS_NOT_SUPPORTED,
              "only packed tensors are emulated: stride {} must be {}, got {}", axis, packed,
              strides[axis]);
    }
    tensors[tensor] = layout;
  });
}

cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* filter) {
  return cudnn_call([&] { *filter = filters.add(); });
}

cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t filter) {
  return cudnn_call([&] { filters.remove(filter); });
}

cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int rank, const int* dims) {
  return cudnn_call([&] {
    require(format == CUDNN_TENSOR_NCHW, CUDNN_STATUS_NOT_SUPPORTED, "only NCHW is emulated");
    filters[filter] = make_layout(type, rank, dims);
  });
}
