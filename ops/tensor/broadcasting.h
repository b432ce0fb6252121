// Broadcasting: walking strided operands in a kernel, and undoing a broadcast in a gradient.
#pragma once

#include <initializer_list>
#include <span>
#include <vector>

#include "base/parallel.h"
#include "plait/builder.h"

namespace plait {

/// The strides, in elements, at which a dense tensor of `shape` is read when it is broadcast to
/// `rank` axes: 0 along the axes that it lacks or that have size 1.
Ints broadcast_strides(std::span<const int64_t> shape, size_t rank);

/// Visits the positions of a shape in row-major order, in runs that are as long as the strides of
/// the operands allow.
///
///     StridedWalk::broadcasting(y.shape(), {&a, &b}).in_parallel(1, [&](const auto& run) {
///       for (int64_t i = 0; i < run.count; ++i)
///         ys[run.position + i] = as[run.at(0, i)] + bs[run.at(1, i)];
///     });
class StridedWalk {
 public:
  struct Run {
    /// The row-major index of the run's first position, and how many positions it has.
    int64_t position;
    int64_t count;
    /// For each operand, the offset of its first element and the distance between two.
    const int64_t* offsets;
    const int64_t* steps;

    int64_t at(int operand, int64_t i) const { return offsets[operand] + i * steps[operand]; }
  };
  using Visitor = Callback<const Run&>;

  /// strides[k][axis] is how far operand k moves along that axis. It may be zero or negative.
  StridedWalk(std::span<const int64_t> shape, const std::vector<Ints>& strides);
  /// The operands are dense tensors that broadcast to the shape.
  static StridedWalk broadcasting(const Shape& shape,
                                  std::initializer_list<const Tensor*> operands);

  int64_t size() const { return size_; }
  void in_order(Visitor visit) const { over(0, size_, visit); }
  /// Only the positions in [begin, end).
  void over(int64_t begin, int64_t end, Visitor visit) const;
  /// `cost` is that of one position, as for parallel_for.
  void in_parallel(int64_t cost, Visitor visit) const;

 private:
  size_t operands_;
  int64_t size_ = 1;
  /// The axes that are left after merging, innermost first, and each one's stride for each operand.
  Ints sizes_;
  Ints strides_;
};

/// Sums the gradient of a broadcast result back to the shape that the operand `like` really has.
/// Where only a run can tell which axes were broadcast, this adds a SumToShape node.
Value unbroadcast(Builder& b, const Value& gradient, const Value& like);

/// Broadcasts x to the shape of `like`, symbolic or not even of known rank.
Value broadcast_like(Builder& b, const Value& x, const Value& like);

}  // namespace plait
