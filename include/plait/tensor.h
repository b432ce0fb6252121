#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "plait/detail.h"
#include "plait/dtype.h"
#include "plait/error.h"

namespace plait {

using Shape = std::vector<int64_t>;

/// What a value is. Nearly all are plain tensors; None is an empty optional.
enum class Kind : uint8_t { Tensor, Sequence, Map, None };

/// A span that keeps its elements alive.
template <class T>
class OwningSpan : public std::span<T> {
 public:
  OwningSpan(std::span<T> elements, std::shared_ptr<const void> owner)
      : std::span<T>(elements), owner_(std::move(owner)) {}

 private:
  std::shared_ptr<const void> owner_;
};

/// A value at run time: a dense row-major array, or one of ONNX's containers of arrays.
/// Copies share their elements; clone() does not.
///
/// Here and in other classes, the `const&&` form of a getter returns what outlives the object, so a
/// range-for over a part of a temporary is safe.
class Tensor {
 public:
  /// The empty optional.
  Tensor() = default;
  PLAIT_DESTROYED_OUT_OF_LINE(Tensor);
  /// Zeros, or empty strings.
  Tensor(DType dtype, Shape shape);
  /// A copy of `values`, in row-major order.
  template <class T>
  Tensor(Shape shape, const std::vector<T>& values)
      : Tensor(uninitialized(dtype_of<T>(), std::move(shape))) {
    expect_size(values.size());
    T* next = data<T>();
    for (const auto& value : values) *next++ = value;
  }
  template <class T>
  Tensor(Shape shape, std::initializer_list<T> values)
      : Tensor(std::move(shape), std::vector<T>(values)) {}

  template <class T>
  static Tensor scalar(T value) {
    return Tensor(Shape{}, std::vector<T>{value});
  }
  static Tensor uninitialized(DType dtype, Shape shape);
  /// Wraps memory without copying it. It must outlive the tensor, unless `owner` keeps it alive.
  static Tensor borrow(DType dtype, Shape shape, const void* data,
                       std::shared_ptr<const void> owner = nullptr);
  /// The same for the memory of a CUDA device, which only a Session or Trainer on it may read.
  static Tensor borrow_cuda(DType dtype, Shape shape, const void* data,
                            std::shared_ptr<const void> owner = nullptr);
  static Tensor sequence(DType dtype, std::vector<Tensor> items);
  /// A map, from two vectors of equal length.
  static Tensor map(Tensor keys, Tensor values);

  Kind kind() const { return kind_; }
  DType dtype() const { return dtype_; }
  /// Whether the elements lie in the memory of a CUDA device.
  bool is_cuda() const { return is_cuda_; }
  const Shape& shape() const& { return shape_; }
  Shape shape() const&& { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  /// A negative axis counts from the end.
  int64_t dim(int axis) const;
  /// The number of elements.
  int64_t size() const { return size_; }
  size_t bytes() const { return size_ * size_of(dtype_); }

  /// The elements. T must match dtype().
  template <class T>
  const T* data() const {
    if (dtype_ != dtype_of<T>() || kind_ != Kind::Tensor) refuse_access(dtype_of<T>());
    return static_cast<const T*>(data_);
  }
  template <class T>
  T* data() {
    return const_cast<T*>(std::as_const(*this).data<T>());
  }
  template <class T>
  std::span<const T> values() const& {
    return {data<T>(), static_cast<size_t>(size_)};
  }
  template <class T>
  OwningSpan<const T> values() const&& {
    return {values<T>(), owner_};
  }
  /// The only element.
  template <class T>
  T item() const {
    expect_size(1);
    return *data<T>();
  }
  const void* raw() const { return data_; }
  void* raw() { return data_; }
  /// A sequence's items; for a map, its keys and its values.
  const std::vector<Tensor>& items() const&;
  std::vector<Tensor> items() const&& { return items(); }

  Tensor clone() const;
  /// The elements in the host's memory; shared if they are there already.
  Tensor to_host() const;
  /// The same elements, shared, under another shape.
  Tensor reshaped(Shape shape) const;
  /// The elements converted as by ONNX's Cast; shared if the type is the same already.
  Tensor astype(DType dtype) const;

 private:
  friend struct TensorStorage;

  void expect_size(size_t count) const;
  [[noreturn]] void refuse_access(DType wanted) const;

  Kind kind_ = Kind::None;
  bool is_cuda_ = false;
  DType dtype_ = DType::Undefined;
  int64_t size_ = 0;
  void* data_ = nullptr;
  Shape shape_;
  std::shared_ptr<const void> owner_;
};

/// The type and shape, such as "float32[2, 3]".
std::string to_string(const Tensor& tensor);

/// Tensors by name, in the order that they were added.
class NamedTensors {
 public:
  using Entry = std::pair<std::string, Tensor>;

  NamedTensors() = default;
  NamedTensors(std::initializer_list<Entry> entries);

  /// Adds a tensor, or replaces the one of that name.
  void set(std::string name, Tensor tensor);
  /// Null if there is no such name.
  const Tensor* find(std::string_view name) const;
  /// Throws if there is no such name.
  const Tensor& at(std::string_view name) const&;
  Tensor at(std::string_view name) const&& { return at(name); }
  const Tensor& operator[](std::string_view name) const& { return at(name); }
  Tensor operator[](std::string_view name) const&& { return at(name); }

  size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  std::vector<Entry> entries_;
  /// Empty while the entries are few enough to search one by one.
  std::map<std::string, size_t, std::less<>> positions_;
};

}  // namespace plait
