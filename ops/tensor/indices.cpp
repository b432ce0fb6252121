#include "ops/tensor/indices.h"

#include <numeric>

namespace plait {

Indices::Indices(const Tensor* tensor) {
  if (!tensor) return;
  std::span<const int64_t>& elements = *this;
  if (tensor->dtype() == DType::Int64) {
    elements = tensor->values<int64_t>();
  } else {
    converted_ = to_ints(*tensor);
    elements = converted_;
  }
  if (tensor->dtype() != DType::UInt64) return;
  for (const int64_t index : elements)
    require(index >= 0, "index {} is out of range for any size", static_cast<uint64_t>(index));
}

void refuse_index(int64_t index, int64_t size, int axis) {
  fail("index {} is out of range for axis {} of size {}", index, axis, size);
}

AroundAxis::AroundAxis(const Shape& shape, int axis) : size(shape[axis]) {
  for (int a = 0; a < axis; ++a) outer *= shape[a];
  for (size_t a = axis + 1; a < shape.size(); ++a) inner *= shape[a];
}

Dims integer_list(const ShapeContext& c, int input, std::string_view name) {
  require(c.rank(input) <= 1, "{} needs to be a vector, got shape {}", name, c.shape(input));
  if (!c.knows_value(input)) return c.elements(input);
  const Indices values(c.value(input));
  return {values.begin(), values.end()};
}

Dims size_list(const ShapeContext& c, int input, std::string_view name) {
  Dims sizes = integer_list(c, input, name);
  for (const Dim& size : sizes)
    require(!provably_less(size, 0), "{} cannot be negative, got {}", name, sizes);
  return sizes;
}

void require_one_element(const ShapeContext& c, int input, std::string_view name) {
  const std::optional<Dims>& shape = c.input(input).shape;
  if (!shape) return;
  for (const Dim& size : *shape)
    require(may_equal(size, 1), "{} needs exactly one element, got shape {}", name, *shape);
}

}  // namespace plait
