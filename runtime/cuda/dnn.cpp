#include "runtime/cuda/dnn.h"

#include "builder/scope.h"
#include "runtime/cuda/handles.h"

namespace plait::cuda {
namespace {

bool is_misaligned(const Tensor& tensor) {
  return tensor.is_cuda() && reinterpret_cast<uintptr_t>(tensor.raw()) % 16 != 0;
}

Tensor aligned_place_for(const Tensor& tensor) {
  return is_misaligned(tensor) ? temporary(tensor.dtype(), tensor.shape()) : tensor;
}

// copy_elements does nothing where a tensor is its own place.
void run_aligned(const Op& op, const Kernel& kernel, KernelContext& c) {
  std::vector<Tensor> inputs(c.input_count()), outputs(c.output_count());
  std::vector<const Tensor*> input_pointers(inputs.size());
  std::vector<Tensor*> output_pointers(outputs.size());
  for (int i = 0; i < c.input_count(); ++i) {
    if (!c.has_input(i)) continue;
    inputs[i] = op.reads_only_shape_of(i) ? c.input(i) : aligned_place_for(c.input(i));
    copy_elements(c.input(i), inputs[i]);
    input_pointers[i] = &inputs[i];
  }
  for (int i = 0; i < c.output_count(); ++i) {
    outputs[i] = aligned_place_for(c.output(i));
    output_pointers[i] = &outputs[i];
  }
  KernelCall aligned(c.attrs(), input_pointers, 0, output_pointers, host_if_any(c));
  kernel(aligned);
  for (int i = 0; i < c.output_count(); ++i) copy_elements(outputs[i], c.output(i));
}

}  // namespace

KernelRule& add_aligned(Rules& rules, const std::string& op, Kernel kernel) {
  return rules.add_maker(op, [kernel = std::move(kernel)](const NodeRef& node, auto&) -> Kernel {
    return [&op = op_of(node), kernel](KernelContext& c) { run_aligned(op, kernel, c); };
  });
}

void check_cudnn(cudnnStatus_t status, std::string_view call) {
  if (status != CUDNN_STATUS_SUCCESS) fail("{} failed: {}", call, cudnnGetErrorString(status));
}

cudnnHandle_t cudnn() {
  struct Dnn {
    Dnn() { check_cudnn(cudnnCreate(&handle), "cudnnCreate"); }
    cudnnHandle_t handle = nullptr;
  };
  Queue& queue = *Queue::current();
  if (!queue.cudnn) {
    const std::shared_ptr<Dnn> borrowed = borrow_handle<Dnn>();
    check_cudnn(cudnnSetStream(borrowed->handle, queue.cuda_stream()), "cudnnSetStream");
    queue.cudnn = borrowed;
  }
  return static_cast<Dnn*>(queue.cudnn.get())->handle;
}

bool suits_cudnn(DType dtype, const Shape& shape) {
  const bool has_type = dtype == DType::Float32 || dtype == DType::Float64 ||
                        dtype == DType::Float16 || dtype == DType::BFloat16;
  return has_type && shape.size() <= 5 && product(shape) > 0 && product(shape) <= INT32_MAX;
}

cudnnDataType_t cudnn_type(DType dtype) {
  if (dtype == DType::Float16) return CUDNN_DATA_HALF;
  if (dtype == DType::BFloat16) return CUDNN_DATA_BFLOAT16;
  return dtype == DType::Float64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
}

std::vector<int> padded_list(const Ints& values, size_t count, int filler) {
  std::vector<int> list(values.begin(), values.end());
  if (list.size() < count) list.resize(count, filler);
  return list;
}

std::shared_ptr<cudnnTensorStruct> describe_tensor(DType dtype, const Shape& shape) {
  const std::vector<int> sizes = padded_list(shape, 4, 1);
  const std::vector<int> strides = padded_list(strides_of(shape), 4, 1);
  auto descriptor = create(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  check_cudnn(
      cudnnSetTensorNdDescriptor(descriptor.get(), cudnn_type(dtype),
                                 static_cast<int>(sizes.size()), sizes.data(), strides.data()),
      "cudnnSetTensorNdDescriptor");
  return descriptor;
}

const void* one_for(DType dtype) {
  static constexpr float kFloat = 1;
  static constexpr double kDouble = 1;
  return dtype == DType::Float64 ? static_cast<const void*>(&kDouble) : &kFloat;
}

const void* zero_for(DType dtype) {
  static constexpr float kFloat = 0;
  static constexpr double kDouble = 0;
  return dtype == DType::Float64 ? static_cast<const void*>(&kDouble) : &kFloat;
}

bool has_even_padding(const Window& window) {
  for (int axis = 0; axis < window.rank(); ++axis) {
    const int64_t room = window.input[axis] + 2 * window.pads_begin[axis] - window.extent(axis);
    if (window.pads_begin[axis] < 0 || room < 0 || room > INT32_MAX / 2) return false;
    if (room / window.strides[axis] + 1 != window.output[axis]) return false;
  }
  return true;
}

kernels::Window kernel_window(const Window& window) {
  const int rank = window.rank();
  require(rank <= kernels::kSpatialAxes, "on CUDA, a window may have at most {} axes, got {}",
          kernels::kSpatialAxes, rank);
  kernels::Window result{.rank = rank,
                         .inputs = product(window.input),
                         .outputs = product(window.output),
                         .taps = product(window.kernel)};
  for (int i = 0; i < rank; ++i) {
    result.axes[rank - 1 - i] = {window.input[i],   window.output[i],    window.kernel[i],
                                 window.strides[i], window.dilations[i], window.pads_begin[i],
                                 window.pads_end[i]};
  }
  return result;
}

}  // namespace plait::cuda
