// The dynamic ops, which read or write a window of a tensor at an offset given at run time. The
// window covers part of each axis in `axes`, and all of the others.
#include <limits>

#include "ops/op_kit.h"
#include "ops/tensor/families.h"
#include "ops/tensor/graph_pieces.h"
#include "ops/tensor/indices.h"
#include "ops/tensor/strided_copy.h"

namespace plait {
namespace {

/// For DynamicSlice, the patch is `like`.
enum Input { kX, kStart, kPatch };

void require_inside(const Dim& start, const Dim& extent, const Dim& size, int64_t axis) {
  require(!provably_less(start, 0) && !provably_less(size, start) &&
              !provably_less(size - extent, start) && !provably_less(size, extent),
          "a window of {} from index {} is out of range for axis {} of size {}", extent, start,
          axis, size);
}

// The window's shape, at the rank of x. A patch may lack a leading axis of size 1.
Dims window_shape(const Attributes& attrs, const Dims& x, const Dims* patch) {
  const Ints axes = normalize_axes(attrs[attr::axes], std::ssize(x));
  const Ints sizes = attrs.ints_or(attr::sizes, {});
  require(sizes.size() == axes.size() || (patch && sizes.empty()),
          "sizes {} needs an entry for each of axes {}", sizes, axes);
  Dims window = x;
  for (size_t i = 0; i < axes.size(); ++i) {
    require(sizes.empty() || sizes[i] >= 0, "sizes cannot be negative, got {}", sizes);
    window[axes[i]] = sizes.empty() ? Dim::unknown() : sizes[i];
  }
  if (!patch) return window;
  Dims aligned = *patch;
  if (aligned.size() + 1 == x.size()) aligned.insert(aligned.begin(), 1);
  require(may_equal(aligned, window), "shape {} does not fit the window {} of {}", *patch, window,
          x);
  return aligned;
}

Dims checked_window(const ShapeContext& c) {
  const Ints& axes = c.attrs()[attr::axes];
  const Type& start = c.input(kStart);
  require(!start.shape || may_equal(product(*start.shape), axes.size()),
          "start needs an index for each of axes {}, got {}", axes, start);
  const Dims starts = c.input(kStart).symbolic_elements().value_or(unknown_dims(axes.size()));
  const Dims& x = c.shape(kX);
  Dims window = window_shape(c.attrs(), x, c.has_input(kPatch) ? &c.shape(kPatch) : nullptr);
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = normalize_axis(axes[i], c.rank(kX));
    require_inside(starts[i], window[axis], x[axis], axis);
  }
  return window;
}

void dynamic_slice_shape(ShapeContext& c) {
  if (c.has_input(kPatch)) c.set_shape(0, c.shape(kPatch));
  Dims window = checked_window(c);
  if (!c.has_input(kPatch)) c.set_shape(0, std::move(window));
}

void dynamic_write_shape(ShapeContext& c) {
  same_shape(c);
  checked_window(c);
}

// Where the window starts along each axis of x.
class WindowOrigin {
 public:
  WindowOrigin(const KernelContext& c, const Tensor& window)
      : axes_(c.attrs()[attr::axes]), starts_(c.input(kStart)), rank_(c.input(kX).rank()) {
    for (size_t i = 0; i < axes_.size(); ++i) {
      const int axis = normalize_axis(axes_[i], rank_);
      require_inside(starts_[i], aligned_dim(window, axis, rank_), c.input(kX).shape()[axis], axis);
    }
  }

  Walk along(int axis) const {
    for (size_t i = 0; i < axes_.size(); ++i) {
      if (from_start(axes_[i], rank_) == axis) return {starts_[i]};
    }
    return {0};
  }

 private:
  const Ints& axes_;
  Indices starts_;
  int rank_;
};

void dynamic_slice_kernel(KernelContext& c) {
  const Tensor& x = c.input(kX);
  Tensor& y = c.output();
  const WindowOrigin origin(c, y);
  copy_window(x, y, x.rank(), [&](int axis) {
    return AxisWindow{.size = aligned_dim(y, axis, x.rank()), .from = origin.along(axis)};
  });
}

void dynamic_update_kernel(KernelContext& c) {
  const Tensor& patch = c.input(kPatch);
  Tensor& y = c.output();
  const WindowOrigin origin(c, patch);
  copy_elements(c.input(kX), y);
  copy_window(patch, y, y.rank(), [&](int axis) {
    return AxisWindow{.size = aligned_dim(patch, axis, y.rank()), .to = origin.along(axis)};
  });
}

// A window as the operands of ONNX's Slice.
struct WindowBounds {
  WindowBounds(Builder& b, const OpCall& c) : axes(c.attrs[attr::axes]) {
    const Value patch = c.input(kPatch);
    shape = window_shape(c.attrs, c.input(kX).shape(), patch ? &patch.shape() : nullptr);
    starts = b.reshape(as_type(b, c.input(kStart), DType::Int64), {axes.size()});
    Dims extents;
    for (const int64_t axis : axes) extents.push_back(shape[from_start(axis, std::ssize(shape))]);
    ends = b.add(starts, extents);
  }

  Ints axes;
  Dims shape;
  Value starts;
  Value ends;
};

Results decompose_dynamic_slice(Builder& b, const OpCall& c) {
  const WindowBounds window(b, c);
  const Value part = b.slice(c.input(kX), window.starts, window.ends, window.axes);
  return reshape_to(b, part, c.input(kPatch) ? c.input(kPatch).shape() : window.shape);
}

// Along window.axes[i], x is what precedes the window, the window, and what follows it. The middle
// part is updated along the remaining axes in the same way.
Value splice(Builder& b, const Value& x, const Value& patch, const WindowBounds& window, size_t i) {
  if (i == window.axes.size()) return patch;
  const int64_t axis = window.axes[i];
  const Value start = b.gather(window.starts, {i}), end = b.gather(window.ends, {i});
  const Value middle = i + 1 == window.axes.size()
                           ? patch
                           : splice(b, b.slice(x, start, end, {axis}), patch, window, i + 1);
  const Value after = b.slice(x, end, {std::numeric_limits<int64_t>::max()}, {axis});
  return b.concat({b.slice(x, {0}, start, {axis}), middle, after}, axis);
}

Results decompose_dynamic_update(Builder& b, const OpCall& c) {
  const WindowBounds window(b, c);
  const Value patch = reshape_to(b, c.input(kPatch), window.shape);
  return reshape_like(b, splice(b, c.input(kX), patch, window, 0), c.input(kX));
}

Results decompose_dynamic_add(Builder& b, const OpCall& c) {
  const Value x = c.input(kX), start = c.input(kStart), patch = c.input(kPatch);
  const Value sum = b.add(b.op(op::DynamicSlice, c.inputs, c.attrs), patch);
  return b.op(op::DynamicUpdate, {x, start, sum}, c.attrs);
}

Results decompose_dynamic_zero(Builder& b, const OpCall& c) {
  const Value x = c.input(kX);
  const Value zeros = b.constant_of_shape(window_shape(c.attrs, x.shape(), nullptr),
                                          {.value = Tensor(x.dtype(), {1})});
  return b.op(op::DynamicUpdate, {x, c.input(kStart), zeros}, c.attrs);
}

// With no_overlap, the gradients of the slices of one tensor are written over each other.
void dynamic_slice_gradient(Builder& b, GradContext& g) {
  if (!g.wants(kX)) return;
  const OpHandle join = g.attrs()[attr::no_overlap] ? op::DynamicUpdate : op::DynamicAdd;
  g.set(kX, b.op(join, {running_gradient(b, g, kX), g.input(kStart), g.output_grad()},
                 {{attr::axes, g.attrs()[attr::axes]}}));
}

void set_patch_gradient(Builder& b, GradContext& g) {
  if (!g.wants(kPatch)) return;
  g.set(kPatch, b.dynamic_slice(g.output_grad(), g.input(kStart), g.input(kPatch),
                                {.axes = g.attrs()[attr::axes]}));
}

// Overwritten elements never reach y, so their gradient is zero. With no_overlap the caller
// promises that nothing depends on that, and dy is passed on as it is.
void dynamic_update_gradient(Builder& b, GradContext& g) {
  set_patch_gradient(b, g);
  if (!g.wants(kX)) return;
  if (g.attrs()[attr::no_overlap]) return g.set(kX, g.output_grad());
  g.set(kX, b.dynamic_update(g.output_grad(), g.input(kStart), b.zeros_like(g.input(kPatch)),
                             {.axes = g.attrs()[attr::axes]}));
}

void dynamic_add_gradient(Builder& b, GradContext& g) {
  set_patch_gradient(b, g);
  if (g.wants(kX)) g.set(kX, g.output_grad());
}

}  // namespace

void register_dynamic_ops(OpRegistry& r) {
  r.define(op::DynamicSlice)
      .shape(dynamic_slice_shape)
      .kernel(dynamic_slice_kernel)
      .decompose(decompose_dynamic_slice)
      .gradient(dynamic_slice_gradient)
      .shape_only(kPatch);
  r.define(op::DynamicUpdate)
      .shape(dynamic_write_shape)
      .kernel(dynamic_update_kernel)
      .decompose(decompose_dynamic_update)
      .gradient(dynamic_update_gradient)
      .with(Trait::UpdatesFirstInput);
  // These two touch only the window, and run in place as the DynamicUpdate that they become.
  r.define(op::DynamicAdd)
      .shape(dynamic_write_shape)
      .decompose(decompose_dynamic_add)
      .gradient(dynamic_add_gradient);
  r.define(op::DynamicZero).shape(dynamic_write_shape).decompose(decompose_dynamic_zero);
}

}  // namespace plait
