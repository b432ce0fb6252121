// The copy behind every op that moves elements in a regular pattern.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "plait/tensor.h"

namespace plait {

/// A copy between two strided views of one shape. It allocates nothing.
class StridedCopy {
 public:
  /// Strides are in elements, and may be negative. A source stride of 0 repeats.
  struct Axis {
    int64_t size;
    int64_t from_stride;
    int64_t to_stride;
  };
  /// Axes of size 1 are dropped, so any more would hold over 2^64 elements.
  using Axes = std::array<Axis, 64>;

  /// Axes are added from the destination's innermost to its outermost.
  void add_outer(const Axis& axis);
  /// The offsets are those of the first elements. The two views must not overlap.
  void run(const Tensor& from, int64_t from_offset, Tensor& to, int64_t to_offset) const;

 private:
  Axes axes_;
  int rank_ = 0;
  int64_t elements_ = 1;
};

/// The indices start, start + step, ... along one axis.
struct Walk {
  int64_t start = 0;
  int64_t step = 1;
};
/// What a copy reads and writes along one axis.
struct AxisWindow {
  int64_t size;
  Walk from = {};
  Walk to = {};
};

/// The tensor's size along an axis, once it is given leading axes of size 1 up to `rank`.
inline int64_t aligned_dim(const Tensor& tensor, int axis, int rank) {
  const int own_axis = axis - (rank - tensor.rank());
  return own_axis < 0 ? 1 : tensor.shape()[own_axis];
}

/// Copies the block that window(axis) describes for each of `rank` axes. Either tensor may lack
/// leading axes of size 1.
template <class WindowOf>
void copy_window(const Tensor& from, Tensor& to, int rank, const WindowOf& window) {
  StridedCopy copy;
  int64_t from_offset = 0, from_stride = 1;
  int64_t to_offset = 0, to_stride = 1;
  for (int axis = rank - 1; axis >= 0; --axis) {
    const AxisWindow along = window(axis);
    copy.add_outer({along.size, along.from.step * from_stride, along.to.step * to_stride});
    from_offset += along.from.start * from_stride;
    to_offset += along.to.start * to_stride;
    from_stride *= aligned_dim(from, axis, rank);
    to_stride *= aligned_dim(to, axis, rank);
  }
  copy.run(from, from_offset, to, to_offset);
}

/// Copies all of `part` into `whole`, from `offset` on along the axis.
void place_along(const Tensor& part, Tensor& whole, int axis, int64_t offset);
/// Fills `part` with what `whole` holds from `offset` on along the axis.
void take_along(const Tensor& whole, Tensor& part, int axis, int64_t offset);

/// Fills `to` as Transpose does. An empty order reverses the axes.
void copy_transposed(const Tensor& from, std::span<const int64_t> order, Tensor& to);

/// Sets every element to the only element of `value`.
void fill(Tensor& tensor, const Tensor& value);
/// A scalar zero, or empty string, that lives for ever.
const Tensor& zero_of(DType dtype);

}  // namespace plait
