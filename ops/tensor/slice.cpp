// Slice. Its bounds may be symbolic, and the sizes inferred from them hold for every value of the
// symbols, 0 included.
#include <algorithm>
#include <limits>

#include "ops/op_kit.h"
#include "ops/tensor/families.h"
#include "ops/tensor/graph_pieces.h"
#include "ops/tensor/indices.h"
#include "ops/tensor/strided_copy.h"

namespace plait {
namespace {

enum Input { kX, kStarts, kEnds, kAxes, kSteps };

/// Beyond any size, and yet safe to add to one.
constexpr int64_t kFar = int64_t{1} << 60;

// A bound counted from the start of the axis. It may still lie outside.
Dim absolute_bound(const Dim& bound, const Dim& size) {
  if (bound.is_constant()) {
    // Exporters write "to the end" as the limit of int64, or of int32.
    constexpr int64_t kInt32Max = std::numeric_limits<int32_t>::max();
    const int64_t value = bound.value();
    const bool symbolic = !size.is_constant();
    if (value >= kFar || (symbolic && value == kInt32Max)) return size;
    if (value <= -kFar || (symbolic && (value == -kInt32Max || value == -kInt32Max - 1))) return -1;
    return value < 0 ? size + value : bound;
  }
  // size - 1 is negative only on an empty axis, where it makes no difference.
  if (provably_le(0, bound) || provably_le(size - 1, bound)) return bound;
  // -n counts from the end unless n is 0.
  if (provably_le(bound, 0)) return (size + bound) * min(0 - bound, 1);
  return Dim::unknown();
}

Dim sliced_size(const Dim& size, const Dim& start_bound, const Dim& end_bound, const Dim& step) {
  if (!step.is_constant()) return Dim::unknown();
  require(step.value() != 0, "a step cannot be 0");
  const int64_t stride = std::clamp(step.value(), -kFar, kFar);
  const Dim start = absolute_bound(start_bound, size);
  const Dim end = absolute_bound(end_bound, size);
  if (stride < 0) return ceil_div(max(min(max(start, 0), size - 1) - max(end, -1), 0), -stride);
  // min(end, size) - max(start, 0), multiplied out so that more of it cancels.
  const Dim distance = min(min(end - start, size - start), min(end, size));
  return ceil_div(max(distance, 0), stride);
}

void slice_shape(ShapeContext& c) {
  Dims shape = c.shape(kX);
  c.set_shape(0, unknown_dims(shape.size()));
  const Dims starts = integer_list(c, kStarts, "starts");
  const Dims ends = integer_list(c, kEnds, "ends");
  const size_t count = starts.size();
  require(count <= shape.size(), "starts {} has more entries than shape {}", starts, shape);
  const Dims steps = c.has_input(kSteps) ? integer_list(c, kSteps, "steps") : Dims(count, 1);
  if (c.has_input(kAxes) && !c.knows_value(kAxes)) throw NotYetKnown("the axes are not known");
  const Ints axes =
      normalize_axes(c.has_input(kAxes) ? c.ints(kAxes) : first_axes(count), c.rank(kX));
  require(ends.size() == count && axes.size() == count && steps.size() == count,
          "starts {}, ends {}, axes {} and steps {} need one length", starts, ends, axes, steps);
  for (size_t i = 0; i < count; ++i)
    shape[axes[i]] = sliced_size(shape[axes[i]], starts[i], ends[i], steps[i]);
  c.set_shape(0, std::move(shape));
}

void slice_kernel(KernelContext& c) {
  const Tensor& x = c.input(kX);
  Tensor& y = c.output();
  const Indices starts(c.input(kStarts));
  const Indices axes(c.has_input(kAxes) ? &c.input(kAxes) : nullptr);
  const Indices steps(c.has_input(kSteps) ? &c.input(kSteps) : nullptr);
  copy_window(x, y, x.rank(), [&](int axis) {
    AxisWindow window{y.shape()[axis]};
    const int64_t size = x.shape()[axis];
    for (int64_t i = 0; i < std::ssize(starts); ++i) {
      if ((axes.empty() ? i : from_start(axes[i], x.rank())) != axis) continue;
      window.from.start = std::clamp<int64_t>(from_start(starts[i], size), 0, size - 1);
      window.from.step = steps.empty() ? 1 : steps[i];
    }
    return window;
  });
}

// The amounts by which y = x[starts:ends] is padded back to the shape of x, if they are known.
std::optional<Dims> surrounding_pads(const GradContext& g) {
  const Value x = g.input(kX), y = g.output();
  const std::optional<Dims> starts = fact_of(g.input(kStarts)).symbolic_elements();
  if (!starts || !has_rank(x) || !has_rank(y)) return std::nullopt;
  if (g.input(kAxes) && !known_value(g.input(kAxes))) return std::nullopt;
  if (const Value steps = g.input(kSteps)) {
    if (!known_value(steps) || known_ints(steps) != Ints(starts->size(), 1)) return std::nullopt;
  }
  const int rank = x.rank();
  const Ints axes = g.input(kAxes) ? known_ints(g.input(kAxes)) : first_axes(starts->size());
  if (axes.size() != starts->size()) return std::nullopt;  // the run will refuse it
  Dims pads(2 * rank, 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = normalize_axis(axes[i], rank);
    pads[axis] = min(max(absolute_bound((*starts)[i], x.dim(axis)), 0), x.dim(axis));
    pads[rank + axis] = x.dim(axis) - y.dim(axis) - pads[axis];
    if (pads[rank + axis].is_unknown()) return std::nullopt;
  }
  return pads;
}

void slice_gradient(Builder& b, GradContext& g) {
  const std::optional<Dims> pads = surrounding_pads(g);
  if (!pads) return g.set(kX, gradient_by_positions(b, g));
  // The reshape moves nothing. It tells inference that the sizes are those of x.
  g.set(kX, reshape_like(b, b.pad(g.output_grad(), *pads), g.input(kX)));
}

}  // namespace

void register_slice_op(OpRegistry& r) {
  r.define(op::Slice)
      .shape(slice_shape)
      .kernel(slice_kernel)
      .gradient(slice_gradient)
      .with(Trait::MovesElements);
}

}  // namespace plait
