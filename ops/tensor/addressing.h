// Where the indices of a gather or a scatter point. Each such pair of ops shares its addressing,
// and differs only in the direction of the copy.
#pragma once

#include "base/parallel.h"
#include "plait/op/shape_context.h"

namespace plait {

/// Takes the offsets in x of consecutive items of the result (or of the updates), from `first` on.
using OffsetVisitor = Callback<int64_t /*first*/, std::span<const int64_t> /*offsets*/>;

/// How the items of a gather's result, or of a scatter's updates, map to x. An item is a run of
/// `width()` elements that is contiguous in both.
class Addressing {
 public:
  virtual ~Addressing() = default;

  int64_t items() const { return items_; }
  int64_t width() const { return width_; }
  /// Visits the items in [begin, end) in order, in batches. Throws on an index out of range.
  void visit(int64_t begin, int64_t end, OffsetVisitor visitor) const;

 protected:
  Addressing(int64_t items, int64_t width) : items_(items), width_(width) {}

 private:
  virtual void find_offsets(int64_t first, std::span<int64_t> offsets) const = 0;

  int64_t items_;
  int64_t width_;
};

/// Each of these calls `use` with the addressing of its op.
using AddressingUser = Callback<const Addressing&>;
/// Gather: whole slices along an axis.
void address_slices(const Tensor& x, const Tensor& indices, int64_t axis, AddressingUser use);
/// GatherElements and ScatterElements.
void address_elements(const Tensor& x, const Tensor& indices, int64_t axis, AddressingUser use);
/// GatherND and ScatterND.
void address_tuples(const Tensor& x, const Tensor& indices, int64_t batch_dims, AddressingUser use);

/// The shape of what is addressed, where x is input 0 and the indices are input 1. These check that
/// the two fit each other.
Dims addressed_elements_shape(const ShapeContext& c);
Dims addressed_tuples_shape(const ShapeContext& c, int64_t batch_dims);

}  // namespace plait
