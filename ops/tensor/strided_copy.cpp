#include "ops/tensor/strided_copy.h"

#include <algorithm>
#include <cstring>

#include "base/parallel.h"
#include "ir/device_memory.h"
#include "ops/tensor/indices.h"
#include "plait/op/dispatch.h"

namespace plait {
namespace {

using Axis = StridedCopy::Axis;

/// Below this many elements, a loop beats a call to memcpy.
constexpr int64_t kShortRun = 8;
/// The side of a transposed tile: what it reads and writes stays in the first-level cache.
constexpr int64_t kTile = 32;
/// A copy of fewer elements is not worth offering to other threads.
constexpr int64_t kParallelElements = 1 << 15;

template <class T>
void copy_rows(const T* from, T* to, Axis columns, Axis rows) {
  const bool long_dense_rows = columns.to_stride == 1 && columns.size >= kShortRun;
  for (int64_t row = 0; row < rows.size; ++row) {
    const T* source = from + row * rows.from_stride;
    T* target = to + row * rows.to_stride;
    if (long_dense_rows && columns.from_stride == 1) {
      std::copy_n(source, columns.size, target);
    } else if (long_dense_rows && columns.from_stride == 0) {
      std::fill_n(target, columns.size, *source);
    } else {
      for (int64_t i = 0; i < columns.size; ++i)
        target[i * columns.to_stride] = source[i * columns.from_stride];
    }
  }
}

void transpose_4x4(const uint32_t* from, int64_t from_stride, uint32_t* to, int64_t to_stride) {
  using Lanes [[gnu::vector_size(16), gnu::aligned(4), gnu::may_alias]] = uint32_t;
  const auto load = [&](int i) { return *reinterpret_cast<const Lanes*>(from + i * from_stride); };
  const auto store = [&](int i, Lanes row) { std::memcpy(to + i * to_stride, &row, sizeof row); };
  const Lanes low01 = __builtin_shufflevector(load(0), load(1), 0, 4, 1, 5);
  const Lanes low23 = __builtin_shufflevector(load(2), load(3), 0, 4, 1, 5);
  const Lanes high01 = __builtin_shufflevector(load(0), load(1), 2, 6, 3, 7);
  const Lanes high23 = __builtin_shufflevector(load(2), load(3), 2, 6, 3, 7);
  store(0, __builtin_shufflevector(low01, low23, 0, 1, 4, 5));
  store(1, __builtin_shufflevector(low01, low23, 2, 3, 6, 7));
  store(2, __builtin_shufflevector(high01, high23, 0, 1, 4, 5));
  store(3, __builtin_shufflevector(high01, high23, 2, 3, 6, 7));
}

// to[row * to_stride + column] = from[column * from_stride + row].
template <class T>
void transpose_tile(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows,
                    int64_t columns) {
  int64_t done_rows = 0;
  int64_t done_columns = 0;
  if constexpr (std::is_same_v<T, uint32_t>) {
    done_rows = rows / 4 * 4;
    done_columns = columns / 4 * 4;
    for (int64_t row = 0; row < done_rows; row += 4) {
      for (int64_t column = 0; column < done_columns; column += 4)
        transpose_4x4(from + column * from_stride + row, from_stride, to + row * to_stride + column,
                      to_stride);
    }
  }
  for (int64_t row = done_columns == columns ? done_rows : 0; row < rows; ++row) {
    for (int64_t column = row < done_rows ? done_columns : 0; column < columns; ++column)
      to[row * to_stride + column] = from[column * from_stride + row];
  }
}

template <class T>
void copy_plane(const T* from, T* to, Axis columns, Axis rows) {
  const bool transposes =
      rows.from_stride == 1 && columns.to_stride == 1 && columns.from_stride > 1;
  if (!transposes) return copy_rows(from, to, columns, rows);
  for (int64_t row = 0; row < rows.size; row += kTile) {
    for (int64_t column = 0; column < columns.size; column += kTile) {
      transpose_tile(from + column * columns.from_stride + row, columns.from_stride,
                     to + row * rows.to_stride + column, rows.to_stride,
                     std::min(kTile, rows.size - row), std::min(kTile, columns.size - column));
    }
  }
}

template <class T>
void copy_block(const T* from, T* to, const Axis* axes, int rank) {
  constexpr Axis kSingle{1, 0, 0};
  if (rank <= 2) {
    return copy_plane(from, to, rank > 0 ? axes[0] : kSingle, rank > 1 ? axes[1] : kSingle);
  }
  const Axis outer = axes[rank - 1];
  for (int64_t i = 0; i < outer.size; ++i)
    copy_block(from + i * outer.from_stride, to + i * outer.to_stride, axes, rank - 1);
}

// Moves the axis along which the source is dense into the innermost plane, so that both tensors
// are walked a whole cache line at a time.
void pair_dense_axes(Axis* axes, int rank) {
  if (rank < 3 || axes[0].from_stride <= 1) return;
  Axis* dense =
      std::find_if(axes + 1, axes + rank, [](const Axis& axis) { return axis.from_stride == 1; });
  if (dense != axes + rank) std::rotate(axes + 1, dense, dense + 1);
}

// The outermost axis that threads can share about evenly, else the longest.
int axis_to_share(const Axis* axes, int rank) {
  const int threads = thread_limit();
  int longest = 0;
  for (int i = rank - 1; i >= 0; --i) {
    if (axes[i].size % threads == 0 || axes[i].size >= 8 * threads) return i;
    if (axes[i].size > axes[longest].size) longest = i;
  }
  return longest;
}

template <class T>
void copy_in_parallel(const T* from, T* to, const Axis* axes, int rank, int64_t elements) {
  const int shared = axis_to_share(axes, rank);
  const Axis axis = axes[shared];
  parallel_for(axis.size, elements / axis.size, [&](int64_t begin, int64_t end) {
    StridedCopy::Axes part;
    std::copy_n(axes, rank, part.begin());
    part[shared].size = end - begin;
    copy_block(from + begin * axis.from_stride, to + begin * axis.to_stride, part.data(), rank);
  });
}

}  // namespace

void StridedCopy::add_outer(const Axis& axis) {
  require(!__builtin_mul_overflow(elements_, axis.size, &elements_), "too many elements to copy");
  if (axis.size == 1 || elements_ == 0) return;
  if (rank_ > 0) {
    Axis& inner = axes_[rank_ - 1];
    if (axis.from_stride == inner.size * inner.from_stride &&
        axis.to_stride == inner.size * inner.to_stride) {
      inner.size *= axis.size;
      return;
    }
  }
  axes_[rank_++] = axis;
}

void StridedCopy::run(const Tensor& from, int64_t from_offset, Tensor& to,
                      int64_t to_offset) const {
  if (elements_ == 0) return;
  if (to.is_cuda()) {
    std::vector<DeviceMemory::Axis> on_device;
    for (const Axis& axis : std::span(axes_).first(rank_))
      on_device.push_back({axis.size, axis.from_stride, axis.to_stride});
    return device_memory().copy_strided(from, from_offset, to, to_offset, on_device);
  }
  if (from.is_cuda()) return run(from.to_host(), from_offset, to, to_offset);
  Axes axes;
  std::copy_n(axes_.begin(), rank_, axes.begin());
  pair_dense_axes(axes.data(), rank_);
  dispatch_size(to.dtype(), [&]<class T>() {
    const T* source = static_cast<const T*>(from.raw()) + from_offset;
    T* target = static_cast<T*>(to.raw()) + to_offset;
    if (elements_ < kParallelElements) return copy_block(source, target, axes.data(), rank_);
    copy_in_parallel(source, target, axes.data(), rank_, elements_);
  });
}

void place_along(const Tensor& part, Tensor& whole, int axis, int64_t offset) {
  copy_window(part, whole, whole.rank(), [&](int a) {
    return AxisWindow{.size = part.shape()[a], .to = {a == axis ? offset : 0}};
  });
}

void take_along(const Tensor& whole, Tensor& part, int axis, int64_t offset) {
  copy_window(whole, part, whole.rank(), [&](int a) {
    return AxisWindow{.size = part.shape()[a], .from = {a == axis ? offset : 0}};
  });
}

void copy_transposed(const Tensor& from, std::span<const int64_t> order, Tensor& to) {
  const int rank = from.rank();
  StridedCopy copy;
  int64_t to_stride = 1;
  for (int axis = rank - 1; axis >= 0; --axis) {
    const int64_t source_axis = order.empty() ? rank - 1 - axis : from_start(order[axis], rank);
    const AroundAxis source(from.shape(), static_cast<int>(source_axis));
    copy.add_outer({source.size, source.inner, to_stride});
    to_stride *= source.size;
  }
  copy.run(from, 0, to, 0);
}

void fill(Tensor& tensor, const Tensor& value) {
  StridedCopy copy;
  copy.add_outer({tensor.size(), 0, 1});
  copy.run(value, 0, tensor, 0);
}

const Tensor& zero_of(DType dtype) {
  static const std::vector<Tensor> zeros = [] {
    std::vector<Tensor> all(1);
    for (int i = 1; i <= static_cast<int>(DType::Int2); ++i)
      all.emplace_back(static_cast<DType>(i), Shape{});
    return all;
  }();
  return zeros.at(static_cast<size_t>(dtype));
}

}  // namespace plait
