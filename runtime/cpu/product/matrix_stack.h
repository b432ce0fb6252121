// A tensor seen as a batch of matrices, through a transpose that is never carried out.
#pragma once

#include <optional>
#include <span>

#include "plait/op/node.h"
#include "runtime/cpu/product/matrix.h"

namespace plait::cpu {

struct MatrixStack {
  /// The tensor has `shape` in memory, and is read with its axes in `order` (if empty, as they
  /// are). The axes before the last two are broadcast to `batch`.
  MatrixStack(const Shape& shape, const Ints& order, std::span<const int64_t> batch);

  MatrixView view(const Tensor& x, int64_t index) const {
    const auto* data = static_cast<const std::byte*>(x.raw());
    return {data + offsets[index] * size_of(x.dtype()), row_stride, column_stride, x.dtype()};
  }

  /// A matrix that lacks an axis has one row or column.
  int64_t rows = 1, columns = 1;
  int64_t row_stride = 0, column_stride = 0;
  /// Where each matrix starts.
  Ints offsets;
};

}  // namespace plait::cpu
