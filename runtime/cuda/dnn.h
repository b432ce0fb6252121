// What convolution, pooling and batch normalisation share in calling cuDNN.
#pragma once

#include <cudnn.h>

#include "ops/nn/window.h"
#include "runtime/cuda/rules.h"

namespace plait::cuda {

void check_cudnn(cudnnStatus_t status, std::string_view call);
/// The current queue's handle.
cudnnHandle_t cudnn();

/// A new descriptor that destroys itself.
template <class T>
std::shared_ptr<T> create(cudnnStatus_t (*make)(T**), cudnnStatus_t (*destroy)(T*)) {
  T* made = nullptr;
  check_cudnn(make(&made), "creating an object of cuDNN");
  return {made, [destroy](T* object) {
            const cudnnStatus_t status = destroy(object);
            if (status != CUDNN_STATUS_SUCCESS)
              report_release("destroying an object of cuDNN", cudnnGetErrorString(status));
          }};
}

/// Rules::add, for a kernel that calls cuDNN, which may read and write 16 bytes at a time. A
/// caller's tensor can start at any element, and then the kernel gets an aligned copy.
KernelRule& add_aligned(Rules& rules, const std::string& op, Kernel kernel);

/// Whether cuDNN has the element type, and can count the elements.
bool suits_cudnn(DType dtype, const Shape& shape);
cudnnDataType_t cudnn_type(DType dtype);
/// cuDNN takes at least two spatial axes, so `filler` is appended until there are `count` entries.
std::vector<int> padded_list(const Ints& values, size_t count, int filler);
std::shared_ptr<cudnnTensorStruct> describe_tensor(DType dtype, const Shape& shape);
/// The factors of a result and of what it overwrites: 1 and 0, in the type that cuDNN expects.
const void* one_for(DType dtype);
const void* zero_for(DType dtype);

/// Whether cuDNN, which pads both ends of an axis alike, arrives at the same windows.
bool has_even_padding(const Window& window);
/// For the kernels that take what cuDNN does not.
kernels::Window kernel_window(const Window& window);

}  // namespace plait::cuda
