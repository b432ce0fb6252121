#include "runtime/cuda/rules.h"

#include <cstring>

#include "ops/tensor/indices.h"
#include "runtime/cuda/map_program.h"

namespace plait::cuda {

static_assert(std::is_same_v<kernels::Index, int64_t>);
static_assert(int(kernels::Type::Bool) == int(DType::Bool) &&
              int(kernels::Type::UInt64) == int(DType::UInt64) &&
              int(kernels::Type::Int2) == int(DType::Int2));

Tensor temporary(DType dtype, Shape shape) {
  const size_t bytes = Tensor::borrow(dtype, shape, nullptr).bytes();
  return Tensor::borrow_cuda(dtype, std::move(shape), Queue::current()->scratch(bytes));
}

Tensor device_tensor(DType dtype, Shape shape) {
  const size_t bytes = Tensor::borrow(dtype, shape, nullptr).bytes();
  Queue* queue = Queue::current();
  const std::shared_ptr<void> memory = queue ? queue->allocate(bytes) : allocate_device(bytes);
  return Tensor::borrow_cuda(dtype, std::move(shape), memory.get(), memory);
}

Tensor upload(const Tensor& tensor) {
  const DeviceQueue::Use outside_any_run(nullptr);
  Tensor copy = device_tensor(tensor.dtype(), tensor.shape());
  copy_elements(tensor, copy);
  return copy;
}

kernels::Array optional_array(const KernelContext& c, int input) {
  return c.has_input(input) ? array_of(c.input(input)) : kernels::Array{};
}

void* address(const Tensor& tensor, int64_t offset) {
  const auto width = static_cast<int64_t>(size_of(tensor.dtype()));
  return static_cast<std::byte*>(const_cast<void*>(tensor.raw())) + offset * width;
}

kernels::Bits bits_of(const Tensor& scalar) {
  kernels::Bits bits = 0;
  std::memcpy(&bits, scalar.raw(), size_of(scalar.dtype()));
  return bits;
}

kernels::Lines lines_along(const Shape& shape, int64_t axis) {
  const AroundAxis around(shape, normalize_axis(axis, std::ssize(shape)));
  return {around.outer, around.size, around.inner};
}

void cast_into(const Tensor& from, Tensor& to) {
  MapProgram program;
  program.cast(program.input(0, from.dtype()), to.dtype());
  run_program(program, {from.reshaped(to.shape())}, to);
}

Tensor cast(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor converted = temporary(dtype, tensor.shape());
  cast_into(tensor, converted);
  return converted;
}

void write_as(Tensor& tensor, DType dtype, const std::function<void(Tensor&)>& write) {
  if (tensor.dtype() == dtype) return write(tensor);
  Tensor stand_in = temporary(dtype, tensor.shape());
  write(stand_in);
  cast_into(stand_in, tensor);
}

Tensor positions(int64_t count) {
  Tensor list = temporary(DType::Int64, {count});
  launch(kernels::Range{array_of(list), count, 0, 1});
  return list;
}

}  // namespace plait::cuda
