// PopART's ops that sort, search, gather and scatter. Its indices are int32.
#include <algorithm>
#include <functional>

#include "ops/graphcore/families.h"

namespace plait {
namespace {

// The lower median. Its index is row-major within the reduced axes.
Results reduce_median(Builder& b, const OpCall& c) {
  const Value x = c.input(0);
  Ints reduced = c.attrs.has(attr::axes) ? normalize_axes(c.attrs[attr::axes], x.rank())
                                         : axes_between(0, x.rank());
  std::ranges::sort(reduced);
  Ints order;
  Dims shape;
  Dim lines = 1, length = 1;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::binary_search(reduced, axis)) {
      length = length * x.dim(axis);
      if (c.attrs[attr::keepdims]) shape.emplace_back(1);
    } else {
      lines = lines * x.dim(axis);
      shape.push_back(x.dim(axis));
      order.push_back(axis);
    }
  }
  require(length != 0, "an empty set has no median, and x has shape {}", x.shape());
  order.insert(order.end(), reduced.begin(), reduced.end());
  const auto sorted = b.sort(reshape_to(b, b.transpose(x, order), {lines, length}));
  const auto middle = [&](const Value& rows) {
    return reshape_to(b, b.gather(rows, (length - 1) / 2, {.axis = 1}), shape);
  };
  return {middle(sorted[0]), b.cast(middle(sorted[1]), DType::Int32)};
}

// It is stable whether or not that is asked for.
Results sort(Builder& b, const OpCall& c) {
  const Results sorted = b.op(op::Sort, c.inputs, Attributes(c.attrs).erase(attr::stable));
  return {sorted[0], b.cast(sorted[1], DType::Int32)};
}

Results bucketize(Builder& b, const OpCall& c) {
  const Value x = c.input(0), boundaries = c.input(1);
  const DType common = x.dtype() == boundaries.dtype() ? x.dtype() : DType::Float64;
  const Value buckets = b.bucketize(as_type(b, x, common), as_type(b, boundaries, common),
                                    {.right = c.attrs[attr::right]});
  return b.cast(buckets, DType::Int32);
}

// With more than one group, axis 0 of x and of the indices counts the groups.
bool is_grouped(const OpCall& c, int axis) {
  const int64_t groups = c.attrs[attr::group_size];
  require(groups >= 1, "group_size needs to be positive, got {}", groups);
  if (groups == 1) return false;
  const Dims &x = c.input(0).shape(), &indices = c.input(1).shape();
  require(!indices.empty() && may_equal(x[0], groups) && may_equal(indices[0], groups),
          "x {} and indices {} need {} groups along axis 0", x, indices, groups);
  require(axis > 0, "axis cannot be 0, which counts the groups");
  return true;
}

// A row of indices for each group, laid along one axis of a tensor of the given rank.
Value along_axis(Builder& b, const Value& indices, int axis, int rank) {
  Dims shape(rank, 1);
  shape[0] = indices.dim(0);
  shape[axis] = product(std::span(indices.shape()).subspan(1));
  return reshape_to(b, indices, shape);
}

Results grouped_gather(Builder& b, const OpCall& c) {
  const Value x = c.input(0), indices = c.input(1);
  const int axis = normalize_axis(c.attrs[attr::axis], x.rank());
  if (!is_grouped(c, axis)) return b.gather(x, indices, {.axis = axis});
  const Value rows = along_axis(b, indices, axis, x.rank());
  Dims shape = x.shape();
  shape[axis] = rows.dim(axis);
  const Value y = b.gather_elements(x, b.expand(rows, shape), {.axis = axis});
  shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin() + 1,
               indices.shape().end());
  return reshape_to(b, y, shape);
}

bool fits_within(const Dims& part, const Dims& whole) {
  return std::ranges::equal(whole, part, std::not_fn(provably_less));
}

// As in PyTorch, indices that are not broadcast may cover only a corner of x and of the result.
Value scatter_corner(Builder& b, const OpCall& c, const Attributes& attrs) {
  const Value x = c.input(0), indices = c.input(1);
  const Dims corner = indices.shape();
  const int64_t axis = attrs[attr::axis];
  Dims shape = x.shape();
  shape[axis] = attrs[attr::size];
  const bool is_product = attrs[attr::reduction] == "mul";
  const Value whole = c.input(2) ? c.input(2) : filled(b, shape, is_product ? 1 : 0, x.dtype());
  Dims slots = corner;
  slots[axis] = shape[axis];
  require(fits_within(corner, x.shape()) && fits_within(slots, whole.shape()),
          "indices {} do not fit x {} and the result {}", corner, x.shape(), whole.shape());

  const Ints origin(x.rank(), 0);
  const Value updates = reshape_to(b, b.slice(x, origin, corner), corner);
  const Value initial = c.input(2) ? reshape_to(b, b.slice(whole, origin, slots), slots) : Value();
  const Value reduced = b.op(op::ScatterReduce, {updates, indices, initial}, attrs);
  return b.dynamic_update(whole, origin, reduced, {.axes = axes_between(0, x.rank())});
}

Results scatter_reduce(Builder& b, const OpCall& c) {
  const Value x = c.input(0);
  Value indices = c.input(1);
  const int axis = normalize_axis(c.attrs[attr::axis], x.rank());
  const int64_t size = c.attrs[attr::axis_size];
  require(size > 0, "axis_size needs to be positive, got {}", size);
  const Attributes attrs{
      {attr::size, size}, {attr::axis, axis}, {attr::reduction, c.attrs[attr::reduction]}};
  const bool grouped = is_grouped(c, axis);
  if (!c.attrs[attr::enable_index_broadcast] && indices.rank() == x.rank()) {
    return scatter_corner(b, c, attrs);
  }
  if (grouped && indices.rank() == 2) indices = along_axis(b, indices, axis, x.rank());
  return b.op(op::ScatterReduce, {x, indices, c.input(2)}, attrs);
}

}  // namespace

void register_graphcore_selection(OpRegistry& r) {
  r.define(op::graphcore::ReduceMedian).decompose(reduce_median);
  r.define(op::graphcore::Sort).decompose(sort);
  r.define(op::graphcore::Bucketize).decompose(bucketize).no_gradient("it gives only indices");
  r.define(op::graphcore::GroupedGather).decompose(grouped_gather);
  r.define(op::graphcore::ScatterReduce).decompose(scatter_reduce);
}

}  // namespace plait
