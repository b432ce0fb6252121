// ScatterReduce, which is ScatterElements into slots that start from nothing.
#include <limits>

#include "ops/op_kit.h"
#include "ops/tensor/families.h"

namespace plait {
namespace {

enum Input { kX, kIndices, kInitial };

// A vector of indices lies along the axis. Any others line up with the first axes of x.
Dims aligned_index_shape(const Dims& indices, const Dims& x, int axis) {
  Dims aligned = indices;
  if (aligned.size() == 1) aligned.insert(aligned.begin(), axis, 1);
  bool fits = aligned.size() <= x.size();
  aligned.resize(x.size(), 1);
  for (size_t a = 0; a < x.size(); ++a) {
    fits &= may_equal(aligned[a], x[a]) || may_equal(aligned[a], 1);
  }
  require(fits, "indices {} need the shape of x {}, or to lie along its axis {}", indices, x, axis);
  return aligned;
}

void scatter_reduce_shape(ShapeContext& c) {
  const std::string& reduction = c.attrs()[attr::reduction];
  require(reduction == "sum" || reduction == "mul" || reduction == "max" || reduction == "min" ||
              reduction == "none",
          "reduction needs to be sum, mul, max, min or none, got '{}'", reduction);
  const int64_t size = c.attrs()[attr::size];
  require(size >= 0, "size cannot be negative, got {}", size);
  const int axis = normalize_axis(c.attrs()[attr::axis], c.rank(kX));
  Dims shape = c.shape(kX);
  shape[axis] = size;
  c.set_shape(0, shape);
  aligned_index_shape(c.shape(kIndices), c.shape(kX), axis);
  if (!c.has_input(kInitial)) return;
  require(may_equal(c.shape(kInitial), shape), "initial needs shape {}, got {}", shape,
          c.shape(kInitial));
}

Results decompose_scatter_reduce(Builder& b, const OpCall& c) {
  const Value x = c.input(kX);
  const int axis = normalize_axis(c.attrs[attr::axis], x.rank());
  const Dims aligned = aligned_index_shape(c.input(kIndices).shape(), x.shape(), axis);
  const Value indices = b.expand(reshape_to(b, c.input(kIndices), aligned), x.shape());
  const auto scatter = [&](const Value& into, const Value& items, const std::string& how) {
    return b.scatter_elements(into, indices, items,
                              {.axis = axis, .reduction = how == "sum" ? "add" : how});
  };
  const std::string& reduction = c.attrs[attr::reduction];
  if (c.input(kInitial)) return scatter(c.input(kInitial), x, reduction);

  Dims shape = x.shape();
  shape[axis] = c.attrs[attr::size];
  const auto slots = [&](double number) { return b.expand(scalar(b, number, x.dtype()), shape); };
  if (reduction != "max" && reduction != "min") {
    return scatter(slots(reduction == "mul" ? 1 : 0), x, reduction);
  }
  // A slot that is touched must not start above its maximum. Integers start from one of their own
  // elements; a float that did would tie with it, and take half of its gradient.
  if (!is_float(x.dtype())) return scatter(scatter(slots(0), x, "none"), x, reduction);
  const double infinity = std::numeric_limits<double>::infinity();
  const Value beaten = scalar(b, reduction == "max" ? -infinity : infinity, x.dtype());
  return scatter(scatter(slots(0), b.expand(beaten, x.shape()), "none"), x, reduction);
}

}  // namespace

void register_scatter_reduce(OpRegistry& r) {
  r.define(op::ScatterReduce).shape(scatter_reduce_shape).decompose(decompose_scatter_reduce);
}

}  // namespace plait
