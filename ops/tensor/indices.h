// Reading indices, sizes and axes, in kernels and in shape rules.
#pragma once

#include <span>
#include <string_view>

#include "ir/convert.h"
#include "plait/op/shape_context.h"

namespace plait {

/// The elements of an integer tensor as int64, converted only if they are of another type.
class Indices : public std::span<const int64_t> {
 public:
  /// Null gives an empty list.
  explicit Indices(const Tensor* tensor);
  explicit Indices(const Tensor& tensor) : Indices(&tensor) {}
  Indices(const Indices&) = delete;
  Indices& operator=(const Indices&) = delete;

 private:
  Ints converted_;
};

/// An index or axis that is known to be valid, where a negative one counts from the end.
inline int64_t from_start(int64_t index, int64_t size) {
  return index < 0 ? index + size : index;
}

[[noreturn]] void refuse_index(int64_t index, int64_t size, int axis);

/// The index in [0, size), where a negative one counts from the end. Throws if it is out of range.
inline int64_t checked_index(int64_t index, int64_t size, int axis) {
  if (index < -size || index >= size) [[unlikely]]
    refuse_index(index, size, axis);
  return from_start(index, size);
}

/// A tensor seen as [outer, size, inner] around one axis.
struct AroundAxis {
  AroundAxis(const Shape& shape, int axis);

  int64_t outer = 1;
  int64_t size;
  int64_t inner = 1;
};

/// The elements of an input that is a vector of integers (or a scalar), as far as they are known.
Dims integer_list(const ShapeContext& c, int input, std::string_view name);
/// The same for a list of sizes, none of which may be negative.
Dims size_list(const ShapeContext& c, int input, std::string_view name);
/// Throws unless the input may have exactly one element.
void require_one_element(const ShapeContext& c, int input, std::string_view name);

inline Dims unknown_dims(size_t rank) {
  return Dims(rank, Dim::unknown());
}

}  // namespace plait
