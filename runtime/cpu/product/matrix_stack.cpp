#include "runtime/cpu/product/matrix_stack.h"

#include <algorithm>

#include "ir/axes.h"

namespace plait::cpu {

MatrixStack::MatrixStack(const Shape& stored, const Ints& order, std::span<const int64_t> batch) {
  const Shape shape = order.empty() ? stored : permuted(stored, order);
  const Ints strides = order.empty() ? strides_of(stored) : permuted(strides_of(stored), order);
  const int64_t rank = std::ssize(shape);
  if (rank >= 1) std::tie(columns, column_stride) = std::pair(shape[rank - 1], strides[rank - 1]);
  if (rank >= 2) std::tie(rows, row_stride) = std::pair(shape[rank - 2], strides[rank - 2]);

  offsets = {0};
  for (int64_t back = 1; back <= std::ssize(batch); ++back) {
    const int64_t axis = rank - 2 - back;
    const int64_t stride = axis >= 0 && shape[axis] != 1 ? strides[axis] : 0;
    const size_t inner = offsets.size();
    offsets.resize(inner * batch[batch.size() - back]);
    for (size_t i = inner; i < offsets.size(); ++i) offsets[i] = offsets[i - inner] + stride;
  }
}

}  // namespace plait::cpu
