// Concat and Split, each of which is the other's gradient.
#include "ops/op_kit.h"
#include "ops/tensor/families.h"
#include "ops/tensor/graph_pieces.h"
#include "ops/tensor/indices.h"
#include "ops/tensor/strided_copy.h"

namespace plait {
namespace {

constexpr int64_t kMaxParts = 1 << 20;

void concat_shape(ShapeContext& c) {
  require(c.input_count() > 0, "needs at least one input");
  int first = 0;
  while (first + 1 < c.input_count() && !c.input(first).shape) ++first;
  Dims shape = c.shape(first);
  const int axis = normalize_axis(c.attrs()[attr::axis], c.rank(first));
  Dim total = 0;
  for (int i = 0; i < c.input_count(); ++i) {
    if (!c.input(i).shape) {
      total = Dim::unknown();
      continue;
    }
    const Dims& part = c.shape(i);
    bool fits = part.size() == shape.size();
    for (int a = 0; fits && a < std::ssize(shape); ++a) {
      if (a == axis) continue;
      fits = may_equal(shape[a], part[a]);
      if (fits) shape[a] = unify(shape[a], part[a]);
    }
    require(fits, "shapes {} and {} may differ only along axis {}", c.shape(first), part, axis);
    total = total + part[axis];
  }
  shape[axis] = total;
  c.set_shape(0, std::move(shape));
}

void concat_kernel(KernelContext& c) {
  const int axis = normalize_axis(c.attrs()[attr::axis], c.output().rank());
  int64_t offset = 0;
  for (int i = 0; i < c.input_count(); ++i) {
    place_along(c.input(i), c.output(), axis, offset);
    offset += c.input(i).shape()[axis];
  }
}

void concat_gradient(Builder& b, GradContext& g) {
  const int64_t axis = g.attrs()[attr::axis];
  std::vector<Value> sizes;
  for (int i = 0; i < g.input_count(); ++i) sizes.push_back(size_along(b, g.input(i), axis));
  const Results parts = b.op(op::Split, {g.output_grad(), b.concat(sizes, 0)}, {{attr::axis, axis}},
                             {.outputs = g.input_count()});
  for (int i = 0; i < g.input_count(); ++i) {
    if (g.wants(i)) g.set(i, parts[i]);
  }
}

int split_output_count(const ShapeContext& c) {
  Dim count = Dim::unknown();
  if (c.attrs().has(attr::num_outputs)) count = c.attrs()[attr::num_outputs];
  if (c.has_input(1) && c.input(1).has_static_shape()) count = product(c.shape(1));
  require(count.is_constant(), "needs num_outputs, or sizes of a known length");
  require(count.value() > 0 && count.value() <= kMaxParts, "needs from 1 to {} parts, got {}",
          kMaxParts, count);
  return static_cast<int>(count.value());
}

// The last part is smaller if the size is no multiple of the count.
Dims equal_parts(const Dim& size, int count) {
  Dims parts(count, ceil_div(size, count));
  parts.back() = size - parts[0] * (count - 1);
  require(!provably_less(parts.back(), 0), "cannot cut a size of {} into {} equal parts", size,
          count);
  return parts;
}

void split_shape(ShapeContext& c) {
  const int count = c.output_count();
  if (c.attrs().has(attr::num_outputs)) {
    const int64_t asked = c.attrs()[attr::num_outputs];
    require(asked == count, "num_outputs is {}, but there are {} outputs", asked, count);
  }
  Dims shape = c.shape(0);
  const int axis = normalize_axis(c.attrs()[attr::axis], c.rank(0));
  const Dim size = shape[axis];
  const auto set_parts = [&](const Dims& parts) {
    for (int i = 0; i < count; ++i) {
      shape[axis] = parts[i];
      c.set_shape(i, shape);
    }
  };
  if (!c.has_input(1)) return set_parts(equal_parts(size, count));

  if (!c.knows_value(1)) set_parts(unknown_dims(count));
  const Dims parts = size_list(c, 1, "sizes");
  require(std::ssize(parts) == count, "sizes {} needs an entry for each of {} outputs", parts,
          count);
  Dim left = size;
  for (const Dim& part : parts) {
    left = left - part;
    if (provably_less(left, 0)) break;
  }
  require(may_equal(left, 0), "sizes {} need to add up to {}, the size of axis {}", parts, size,
          axis);
  set_parts(parts);
}

void split_kernel(KernelContext& c) {
  const int axis = normalize_axis(c.attrs()[attr::axis], c.input(0).rank());
  int64_t offset = 0;
  for (int i = 0; i < c.output_count(); ++i) {
    take_along(c.input(0), c.output(i), axis, offset);
    offset += c.output(i).shape()[axis];
  }
}

void split_gradient(Builder& b, GradContext& g) {
  std::vector<Value> parts;
  for (int i = 0; i < g.output_count(); ++i) parts.push_back(g.output_grad(i));
  g.set(0, b.concat(parts, g.attrs()[attr::axis]));
}

}  // namespace

void register_joining_ops(OpRegistry& r) {
  r.define(op::Concat)
      .shape(concat_shape)
      .kernel(concat_kernel)
      .gradient(concat_gradient)
      .with(Trait::MovesElements);
  r.define(op::Split)
      .output_count(split_output_count)
      .shape(split_shape)
      .kernel(split_kernel)
      .gradient(split_gradient)
      .with(Trait::MovesElements);
}

}  // namespace plait
