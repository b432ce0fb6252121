#include "plait/tensor.h"

#include <algorithm>
#include <cstring>

#include "base/memory.h"
#include "ir/containers.h"
#include "ir/convert.h"
#include "ir/device_memory.h"
#include "ir/dims.h"
#include "ir/storage.h"
#include "plait/op/check.h"

namespace plait {
namespace {

std::shared_ptr<void> allocate_strings(size_t count) {
  const size_t bytes = count * sizeof(std::string);
  require_room(bytes);
  auto strings =
      with_memory_errors([&] { return std::make_shared<std::vector<std::string>>(count); });
  return counted({strings, strings->data()}, bytes);
}

}  // namespace

Tensor::Tensor(DType dtype, Shape shape) : Tensor(uninitialized(dtype, std::move(shape))) {
  if (dtype != DType::String) std::memset(data_, 0, bytes());
}

Tensor Tensor::uninitialized(DType dtype, Shape shape) {
  Tensor tensor = borrow(dtype, std::move(shape), nullptr);
  std::shared_ptr<void> memory =
      dtype == DType::String ? allocate_strings(tensor.size_) : allocate(tensor.bytes());
  tensor.data_ = memory.get();
  tensor.owner_ = std::move(memory);
  return tensor;
}

Tensor Tensor::borrow(DType dtype, Shape shape, const void* data,
                      std::shared_ptr<const void> owner) {
  constexpr int64_t kMaxElements = int64_t{1} << 56;  // so that a count of bytes cannot overflow
  require(dtype != DType::Undefined, "a tensor needs an element type");
  Tensor tensor;
  tensor.kind_ = Kind::Tensor;
  tensor.dtype_ = dtype;
  tensor.size_ = product(shape);
  require(tensor.size_ <= kMaxElements, "a tensor of shape {} is too large", shape);
  tensor.shape_ = std::move(shape);
  tensor.data_ = const_cast<void*>(data);
  tensor.owner_ = std::move(owner);
  return tensor;
}

Tensor Tensor::borrow_cuda(DType dtype, Shape shape, const void* data,
                           std::shared_ptr<const void> owner) {
  require(fits_device(dtype), "a CUDA device cannot hold elements of type {}", dtype);
  Tensor tensor = borrow(dtype, std::move(shape), data, std::move(owner));
  tensor.is_cuda_ = true;
  return tensor;
}

int64_t Tensor::dim(int axis) const {
  return shape_[normalize_axis(axis, rank())];
}

Tensor Tensor::clone() const {
  if (kind_ == Kind::None) return {};
  if (kind_ == Kind::Tensor) {
    Tensor copy = uninitialized_beside(*this, shape_);
    copy_elements(*this, copy);
    return copy;
  }
  if (const MapTable* table = table_of(*this))
    return maps_of_rows({table->keys.clone(), table->values.clone()});
  std::vector<Tensor> copies;
  for (const Tensor& item : items()) copies.push_back(item.clone());
  Tensor copy = sequence(dtype_, std::move(copies));
  copy.kind_ = kind_;
  return copy;
}

Tensor Tensor::to_host() const {
  if (!is_cuda_ || kind_ != Kind::Tensor) return *this;
  Tensor copy = uninitialized(dtype_, shape_);
  copy_elements(*this, copy);
  return copy;
}

Tensor Tensor::reshaped(Shape shape) const {
  require(kind_ == Kind::Tensor && product(shape) == size_, "{} cannot take the shape {}", *this,
          shape);
  Tensor view = borrow(dtype_, std::move(shape), data_, owner_);
  view.is_cuda_ = is_cuda_;
  return view;
}

void Tensor::expect_size(size_t count) const {
  require(count == static_cast<size_t>(size_), "{} has {} elements, not {}", *this, size_, count);
}

void Tensor::refuse_access(DType wanted) const {
  fail("{} cannot be read as {}", *this, wanted);
}

std::string to_string(const Tensor& tensor) {
  switch (tensor.kind()) {
    case Kind::Tensor:
      return message("{}{}{}", tensor.dtype(), tensor.shape(), tensor.is_cuda() ? " on CUDA" : "");
    case Kind::Sequence:
      return message("a sequence of {} {} items", tensor.items().size(), tensor.dtype());
    case Kind::Map:
      return message("a map from {} to {}", tensor.items()[0].dtype(), tensor.dtype());
    default:
      return "none";
  }
}

Tensor::~Tensor() = default;

}  // namespace plait
