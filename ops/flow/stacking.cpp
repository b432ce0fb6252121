#include "ops/flow/stacking.h"

#include "ir/device_memory.h"
#include "ops/tensor/indices.h"
#include "ops/tensor/strided_copy.h"

namespace plait {

Fact stacked_fact(const Fact& item, const Dim& count, int64_t axis) {
  require(item.is_tensor(), "only tensors can be stacked, got {}", static_cast<const Type&>(item));
  Type type = item;
  if (type.shape) {
    type.shape->insert(type.shape->begin() + normalize_axis(axis, std::ssize(*type.shape) + 1),
                       count);
  }
  return type;
}

Tensor concatenate(std::span<const Tensor> parts, int64_t given_axis) {
  const Tensor& first = parts.front();
  const int axis = normalize_axis(given_axis, first.rank());
  Shape shape = first.shape();
  int64_t total = 0;
  for (const Tensor& part : parts) {
    if (part.rank() == first.rank()) shape[axis] = part.shape()[axis];
    require(part.kind() == Kind::Tensor && part.dtype() == first.dtype() && part.shape() == shape,
            "{} and {} may differ only along axis {}", first, part, axis);
    require(!__builtin_add_overflow(total, shape[axis], &total),
            "the result is too large along axis {}", axis);
  }
  shape[axis] = total;
  Tensor whole = Tensor::uninitialized(first.dtype(), std::move(shape));
  int64_t offset = 0;
  for (const Tensor& part : parts) {
    place_along(part, whole, axis, offset);
    offset += part.shape()[axis];
  }
  return whole;
}

Tensor stack(std::span<const Tensor> items, int64_t given_axis) {
  const Tensor& first = items.front();
  const int axis = normalize_axis(given_axis, first.rank() + 1);
  Shape shape = first.shape();
  shape.insert(shape.begin() + axis, std::ssize(items));
  Tensor whole = uninitialized_beside(items.back(), std::move(shape));
  const AroundAxis along(whole.shape(), axis);
  StridedCopy copy;
  copy.add_outer({along.inner, 1, 1});
  copy.add_outer({along.outer, along.inner, along.size * along.inner});
  for (int64_t i = 0; i < along.size; ++i) {
    const Tensor& item = items[i];
    require(item.kind() == Kind::Tensor && item.dtype() == first.dtype() &&
                item.shape() == first.shape(),
            "cannot stack item {}, which is {}, on {}", i, item, first);
    copy.run(item, 0, whole, i * along.inner);
  }
  return whole;
}

Tensor part_along(const Tensor& x, int axis, int64_t offset, int64_t size) {
  Shape shape = x.shape();
  shape[axis] = size;
  Tensor part = uninitialized_beside(x, std::move(shape));
  take_along(x, part, axis, offset);
  return part;
}

Tensor slice_at(const Tensor& x, int axis, int64_t index) {
  Shape shape = x.shape();
  shape.erase(shape.begin() + axis);
  return part_along(x, axis, index, 1).reshaped(std::move(shape));
}

}  // namespace plait
