#include "ops/tensor/broadcasting.h"

#include <algorithm>
#include <array>
#include <optional>

#include "op_handles.h"
#include "plait/op/node.h"

namespace plait {
namespace {

/// The axes of `full` that `part` was broadcast along. Empty if only a run can tell.
std::optional<Ints> broadcast_axes(const Dims& full, const Dims& part) {
  require(part.size() <= full.size(), "{} does not broadcast to {}", part, full);
  const size_t added = full.size() - part.size();
  Ints axes;
  for (size_t axis = 0; axis < full.size(); ++axis) {
    const Dim size = axis < added ? Dim(1) : part[axis - added];
    if (size == full[axis] || full[axis] == 1) continue;
    if (!size.is_constant()) return std::nullopt;
    if (size == 1) axes.push_back(static_cast<int64_t>(axis));
  }
  return axes;
}

}  // namespace

Ints broadcast_strides(std::span<const int64_t> shape, size_t rank) {
  Ints strides(rank, 0);
  int64_t stride = 1;
  for (size_t back = 1; back <= shape.size(); ++back) {
    const int64_t size = shape[shape.size() - back];
    if (size != 1) strides[rank - back] = stride;
    stride *= size;
  }
  return strides;
}

StridedWalk::StridedWalk(std::span<const int64_t> shape, const std::vector<Ints>& strides)
    : operands_(strides.size()) {
  for (size_t axis = shape.size(); axis-- > 0;) {
    size_ *= shape[axis];
    if (shape[axis] == 1) continue;
    // An axis merges with the one inside it if every operand just carries on across the border.
    bool merges = !sizes_.empty();
    for (size_t k = 0; merges && k < operands_; ++k)
      merges = strides[k][axis] == strides_[strides_.size() - operands_ + k] * sizes_.back();
    if (merges) {
      sizes_.back() *= shape[axis];
    } else {
      sizes_.push_back(shape[axis]);
      for (const Ints& operand : strides) strides_.push_back(operand[axis]);
    }
  }
  if (sizes_.empty()) {
    sizes_.push_back(1);
    strides_.resize(operands_, 1);
  }
}

StridedWalk StridedWalk::broadcasting(const Shape& shape,
                                      std::initializer_list<const Tensor*> operands) {
  std::vector<Ints> strides;
  strides.reserve(operands.size());
  for (const Tensor* operand : operands)
    strides.push_back(broadcast_strides(operand->shape(), shape.size()));
  return {shape, strides};
}

void StridedWalk::over(int64_t begin, int64_t end, Visitor visit) const {
  if (begin >= end) return;
  const size_t rank = sizes_.size();
  std::array<int64_t, 16> on_stack{};
  Ints on_heap(rank + operands_ > on_stack.size() ? rank + operands_ : 0);
  int64_t* index = on_heap.empty() ? on_stack.data() : on_heap.data();
  int64_t* offsets = index + rank;
  const auto move = [&](size_t axis, int64_t distance) {
    index[axis] += distance;
    for (size_t k = 0; k < operands_; ++k) offsets[k] += distance * strides_[axis * operands_ + k];
  };

  int64_t rest = begin;
  for (size_t axis = 0; rest > 0; rest /= sizes_[axis++]) move(axis, rest % sizes_[axis]);
  for (int64_t position = begin; position < end;) {
    const int64_t count = std::min(sizes_[0] - index[0], end - position);
    visit(Run{position, count, offsets, strides_.data()});
    position += count;
    if (index[0] != 0) move(0, -index[0]);
    for (size_t axis = 1; axis < rank; ++axis) {
      move(axis, 1);
      if (index[axis] < sizes_[axis]) break;
      move(axis, -sizes_[axis]);
    }
  }
}

void StridedWalk::in_parallel(int64_t cost, Visitor visit) const {
  parallel_for(size_, cost, [&](int64_t begin, int64_t end) { over(begin, end, visit); });
}

Value unbroadcast(Builder& b, const Value& gradient, const Value& like) {
  if (like.type().shape && like.rank() == 0) {
    const bool is_scalar = gradient.type().shape && gradient.rank() == 0;
    return is_scalar ? gradient : b.reduce_sum(gradient, {}, {.keepdims = false});
  }
  std::optional<Ints> axes;
  if (gradient.type().shape && like.type().shape)
    axes = broadcast_axes(gradient.shape(), like.shape());
  if (!axes) return b.op(op::SumToShape, {gradient, like});

  Ints added;
  for (int axis = 0; axis < gradient.rank() - like.rank(); ++axis) added.push_back(axis);
  if (*axes == added)
    return added.empty() ? gradient : b.reduce_sum(gradient, added, {.keepdims = false});
  const Value sum = axes->empty() ? gradient : b.reduce_sum(gradient, *axes);
  return added.empty() ? sum : b.squeeze(sum, added);
}

Value broadcast_like(Builder& b, const Value& x, const Value& like) {
  if (x.type().shape && like.type().shape && x.shape() == like.shape()) return x;
  return b.expand(x, b.shape(like));
}

}  // namespace plait
