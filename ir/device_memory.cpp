#include "ir/device_memory.h"

#include "plait/op/check.h"

namespace plait {

bool fits_device(DType dtype) {
  return is_float(dtype) || is_integer(dtype) || dtype == DType::Bool;
}

Tensor to_cuda(const Tensor& tensor) {
  if (tensor.is_cuda()) return tensor;
  require(tensor.kind() == Kind::Tensor && fits_device(tensor.dtype()),
          "a CUDA device cannot hold {}", tensor);
  Tensor copy = device_memory().allocate(tensor.dtype(), tensor.shape());
  device_memory().copy(tensor, copy);
  return copy;
}

Tensor uninitialized_beside(const Tensor& other, Shape shape) {
  if (other.is_cuda()) return device_memory().allocate(other.dtype(), std::move(shape));
  return Tensor::uninitialized(other.dtype(), std::move(shape));
}

}  // namespace plait
