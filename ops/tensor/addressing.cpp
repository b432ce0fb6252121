#include "ops/tensor/addressing.h"

#include <algorithm>
#include <array>

#include "op_handles.h"
#include "ops/tensor/indices.h"

namespace plait {
namespace {

class SliceAddressing final : public Addressing {
 public:
  SliceAddressing(const AroundAxis& x, const Tensor& indices, int axis)
      : Addressing(x.outer * indices.size(), x.inner),
        size_(x.size),
        indices_(indices),
        axis_(axis) {}

 private:
  void find_offsets(int64_t first, std::span<int64_t> offsets) const override {
    const int64_t count = std::ssize(indices_);
    int64_t block = first / count * size_;
    int64_t next = first % count;
    for (int64_t& offset : offsets) {
      offset = (block + checked_index(indices_[next], size_, axis_)) * width();
      if (++next < count) continue;
      next = 0;
      block += size_;
    }
  }

  int64_t size_;
  Indices indices_;
  int axis_;
};

class ElementAddressing final : public Addressing {
 public:
  ElementAddressing(const Tensor& x, const Tensor& indices, int axis)
      : Addressing(indices.size(), 1),
        x_shape_(x.shape()),
        shape_(indices.shape()),
        indices_(indices),
        axis_(axis),
        along_(x.shape(), axis) {}

 private:
  // The offset in x of an item's own position, but for its place along the indexed axis.
  int64_t base_offset(int64_t item) const {
    int64_t offset = 0;
    int64_t stride = 1;
    for (int axis = static_cast<int>(shape_.size()) - 1; axis >= 0; --axis) {
      if (axis != axis_) offset += item % shape_[axis] * stride;
      item /= shape_[axis];
      stride *= x_shape_[axis];
    }
    return offset;
  }

  void find_offsets(int64_t first, std::span<int64_t> offsets) const override {
    const int64_t row = shape_.back();
    const int64_t step = axis_ + 1 == std::ssize(shape_) ? 0 : 1;
    const int64_t end = first + std::ssize(offsets);
    for (int64_t item = first; item < end;) {
      const int64_t row_end = std::min(end, (item / row + 1) * row);
      for (int64_t base = base_offset(item); item < row_end; ++item, base += step)
        offsets[item - first] =
            base + checked_index(indices_[item], along_.size, axis_) * along_.inner;
    }
  }

  const Shape& x_shape_;
  const Shape& shape_;
  Indices indices_;
  int axis_;
  AroundAxis along_;
};

class TupleAddressing final : public Addressing {
 public:
  TupleAddressing(const Tensor& x, const Tensor& indices, int batch_dims)
      : Addressing(product(tuple_axes(indices)),
                   product(std::span(x.shape()).subspan(batch_dims + indices.shape().back()))),
        sizes_(std::span(x.shape()).subspan(batch_dims, indices.shape().back())),
        items_per_batch_(product(tuple_axes(indices).subspan(batch_dims))),
        indices_(indices),
        batch_dims_(batch_dims) {}

 private:
  static std::span<const int64_t> tuple_axes(const Tensor& indices) {
    return std::span(indices.shape()).first(indices.rank() - 1);
  }

  void find_offsets(int64_t first, std::span<int64_t> offsets) const override {
    const int64_t* index = indices_.data() + first * std::ssize(sizes_);
    int64_t batch = first / items_per_batch_;
    int64_t within_batch = first % items_per_batch_;
    for (int64_t& offset : offsets) {
      int64_t slice = batch;
      for (int i = 0; i < std::ssize(sizes_); ++i)
        slice = slice * sizes_[i] + checked_index(*index++, sizes_[i], batch_dims_ + i);
      offset = slice * width();
      if (++within_batch < items_per_batch_) continue;
      within_batch = 0;
      ++batch;
    }
  }

  /// Those of the axes that a tuple indexes.
  std::span<const int64_t> sizes_;
  int64_t items_per_batch_;
  Indices indices_;
  int batch_dims_;
};

}  // namespace

void Addressing::visit(int64_t begin, int64_t end, OffsetVisitor visitor) const {
  constexpr int64_t kBatch = 512;
  std::array<int64_t, kBatch> buffer;
  for (int64_t first = begin; first < end; first += kBatch) {
    const std::span<int64_t> offsets(buffer.data(), std::min(kBatch, end - first));
    find_offsets(first, offsets);
    visitor(first, offsets);
  }
}

void address_slices(const Tensor& x, const Tensor& indices, int64_t axis, AddressingUser use) {
  const int along = normalize_axis(axis, x.rank());
  use(SliceAddressing(AroundAxis(x.shape(), along), indices, along));
}

void address_elements(const Tensor& x, const Tensor& indices, int64_t axis, AddressingUser use) {
  use(ElementAddressing(x, indices, normalize_axis(axis, x.rank())));
}

void address_tuples(const Tensor& x, const Tensor& indices, int64_t batch_dims,
                    AddressingUser use) {
  use(TupleAddressing(x, indices, static_cast<int>(batch_dims)));
}

Dims addressed_elements_shape(const ShapeContext& c) {
  if (!c.input(0).shape) return c.shape(1);
  const Dims& x = c.shape(0);
  const Dims indices = c.input(1).shape.value_or(unknown_dims(x.size()));
  const int axis = normalize_axis(c.attrs()[attr::axis], c.rank(0));
  require(indices.size() == x.size(), "indices {} need the rank of x {}", indices, x);
  for (int a = 0; a < c.rank(0); ++a) {
    require(a == axis || !provably_less(x[a], indices[a]),
            "indices {} are larger than x {} along axis {}", indices, x, a);
  }
  return indices;
}

Dims addressed_tuples_shape(const ShapeContext& c, int64_t batch_dims) {
  const Dims& x = c.shape(0);
  const Dims& indices = c.shape(1);
  require(batch_dims >= 0 && batch_dims < c.rank(1) && batch_dims <= c.rank(0),
          "x {} and indices {} have too few axes for tuples after {} batch axes", x, indices,
          batch_dims);
  if (!indices.back().is_constant()) throw NotYetKnown("the length of an index tuple is not known");
  const int64_t depth = indices.back().value();
  require(depth <= c.rank(0) - batch_dims, "tuples of {} indices are too long for shape {}", depth,
          x);
  Dims shape(indices.begin(), indices.end() - 1);
  for (int axis = 0; axis < batch_dims; ++axis) {
    require(may_equal(x[axis], indices[axis]), "x {} and indices {} differ along batch axis {}", x,
            indices, axis);
    shape[axis] = unify(x[axis], indices[axis]);
  }
  shape.insert(shape.end(), x.begin() + batch_dims + depth, x.end());
  return shape;
}

}  // namespace plait
