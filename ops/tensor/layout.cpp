// Ops that rearrange or repeat all of a tensor.
#include "ops/op_kit.h"
#include "ops/tensor/broadcasting.h"
#include "ops/tensor/families.h"
#include "ops/tensor/graph_pieces.h"
#include "ops/tensor/indices.h"
#include "ops/tensor/strided_copy.h"

namespace plait {
namespace {

// Null if the axes are to be reversed.
const Ints* permutation(const Attributes& attrs) {
  return attrs.has(attr::perm) && !attrs[attr::perm].empty() ? &attrs[attr::perm] : nullptr;
}

void transpose_shape(ShapeContext& c) {
  const Ints* perm = permutation(c.attrs());
  if (!perm) return c.set_shape(0, {c.shape(0).rbegin(), c.shape(0).rend()});
  const Dims source = c.input(0).shape.value_or(unknown_dims(perm->size()));
  require(perm->size() == source.size(), "perm {} needs an entry for each axis of shape {}", *perm,
          source);
  Dims shape;
  for (const int64_t axis : normalize_axes(*perm, std::ssize(source)))
    shape.push_back(source[axis]);
  c.set_shape(0, std::move(shape));
}

void transpose_kernel(KernelContext& c) {
  const Ints* perm = permutation(c.attrs());
  copy_transposed(c.input(0), perm ? std::span(*perm) : std::span<const int64_t>(), c.output());
}

void transpose_gradient(Builder& b, GradContext& g) {
  const Ints perm = g.attrs().ints_or(attr::perm, {});
  Ints inverse(perm.size());
  for (int64_t i = 0; i < std::ssize(perm); ++i) inverse[from_start(perm[i], std::ssize(perm))] = i;
  g.set(0, b.transpose(g.output_grad(), inverse));
}

void expand_shape(ShapeContext& c) {
  c.set_shape(0, broadcast(c.shape(0), size_list(c, 1, "shape")));
}

void expand_kernel(KernelContext& c) {
  const Tensor& x = c.input(0);
  Tensor& y = c.output();
  // Where x alone decides y's shape, the shape rule has not needed to see these sizes.
  const Indices sizes(c.input(1));
  for (int64_t back = 1; back <= std::ssize(sizes); ++back) {
    const int64_t size = sizes.end()[-back];
    if (size != 1 && size != y.shape().end()[-back])
      fail("the shapes {} and {} cannot be broadcast", x.shape(), c.ints(1));
  }
  copy_window(x, y, y.rank(), [&](int axis) {
    const bool repeats = aligned_dim(x, axis, y.rank()) == 1;
    return AxisWindow{.size = y.shape()[axis], .from = {.step = repeats ? 0 : 1}};
  });
}

void expand_gradient(Builder& b, GradContext& g) {
  g.set(0, unbroadcast(b, g.output_grad(), g.input(0)));
}

void tile_shape(ShapeContext& c) {
  if (c.input(0).shape) c.set_shape(0, unknown_dims(c.rank(0)));
  const Dims repeats = size_list(c, 1, "repeats");
  Dims shape = c.input(0).shape.value_or(unknown_dims(repeats.size()));
  require(repeats.size() == shape.size(), "repeats {} needs an entry for each axis of shape {}",
          repeats, shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = shape[axis] * repeats[axis];
  c.set_shape(0, std::move(shape));
}

// Each axis of y is two: the repetition, and the index within it.
void tile_kernel(KernelContext& c) {
  const Tensor& x = c.input(0);
  Tensor& y = c.output();
  StridedCopy copy;
  int64_t from_stride = 1;
  int64_t to_stride = 1;
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    const int64_t size = x.shape()[axis];
    copy.add_outer({size, from_stride, to_stride});
    copy.add_outer({y.shape()[axis] / size, 0, size * to_stride});
    from_stride *= size;
    to_stride *= y.shape()[axis];
  }
  copy.run(x, 0, y, 0);
}

void tile_gradient(Builder& b, GradContext& g) {
  const Value x = g.input(0);
  if (!has_rank(x)) return g.set(0, gradient_by_positions(b, g));
  if (x.rank() == 0) return g.set(0, g.output_grad());
  const Value repeats = b.reshape(as_type(b, g.input(1), DType::Int64), {-1, 1});
  const Value pairs = b.concat({repeats, b.unsqueeze(b.shape(x), {1})}, 1);
  const Value tiles =
      b.reshape(g.output_grad(), b.reshape(pairs, {2 * x.rank()}), {.allowzero = true});
  Ints repetition_axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) repetition_axes.push_back(2 * axis);
  g.set(0, b.reduce_sum(tiles, repetition_axes, {.keepdims = false}));
}

struct BlockedImage {
  explicit BlockedImage(const OpCall& c) : x(c.input(0)), block(c.attrs[attr::blocksize]) {
    require(x.rank() == 4, "needs an image [N, C, H, W], got shape {}", x.shape());
    require(block > 0 && block < (1 << 30), "blocksize {} is out of range", block);
  }

  Dim divided(int axis, int64_t divisor) const {
    const Dim& size = x.dim(axis);
    require(!size.is_constant() || size.value() % divisor == 0,
            "axis {} of shape {} needs to be a multiple of {}", axis, x.shape(), divisor);
    return size / divisor;
  }

  Value x;
  int64_t block;
};

Results decompose_depth_to_space(Builder& b, const OpCall& c) {
  const std::string& mode = c.attrs[attr::mode];
  require(mode == "DCR" || mode == "CRD", "mode needs to be DCR or CRD, got '{}'", mode);
  const BlockedImage image(c);
  const auto& [x, k] = image;
  const Dim n = x.dim(0), channels = image.divided(1, k * k), h = x.dim(2), w = x.dim(3);
  const Value blocks =
      mode == "DCR" ? b.transpose(reshape_to(b, x, {n, k, k, channels, h, w}), {0, 3, 4, 1, 5, 2})
                    : b.transpose(reshape_to(b, x, {n, channels, k, k, h, w}), {0, 1, 4, 2, 5, 3});
  return reshape_to(b, blocks, {n, channels, h * k, w * k});
}

Results decompose_space_to_depth(Builder& b, const OpCall& c) {
  const BlockedImage image(c);
  const auto& [x, k] = image;
  const Dim n = x.dim(0), channels = x.dim(1), h = image.divided(2, k), w = image.divided(3, k);
  const Value blocks = b.transpose(reshape_to(b, x, {n, channels, h, k, w, k}), {0, 3, 5, 1, 2, 4});
  return reshape_to(b, blocks, {n, channels * k * k, h, w});
}

void reverse_sequence_shape(ShapeContext& c) {
  const int64_t batch_axis = c.attrs()[attr::batch_axis];
  const int64_t time_axis = c.attrs()[attr::time_axis];
  require((batch_axis == 0 && time_axis == 1) || (batch_axis == 1 && time_axis == 0),
          "batch_axis and time_axis need to be 0 and 1 in some order, got {} and {}", batch_axis,
          time_axis);
  require(c.rank(0) >= 2, "needs at least two axes, got shape {}", c.shape(0));
  same_shape(c);
  const Dims batch{c.shape(0)[batch_axis]};
  require(may_equal(c.shape(1), batch), "lengths needs shape {}, got {}", batch, c.shape(1));
}

void reverse_sequence_kernel(KernelContext& c) {
  const Tensor& x = c.input(0);
  const Indices lengths(c.input(1));
  const int64_t time_axis = c.attrs()[attr::time_axis];
  const int64_t steps = x.shape()[time_axis];
  for (int64_t sample = 0; sample < std::ssize(lengths); ++sample) {
    const auto copy_steps = [&](const AxisWindow& in_time) {
      copy_window(x, c.output(), x.rank(), [&](int axis) {
        if (axis == time_axis) return in_time;
        return axis < 2 ? AxisWindow{1, {sample}, {sample}} : AxisWindow{x.shape()[axis]};
      });
    };
    const int64_t length = lengths[sample];
    require(length >= 0 && length <= steps, "length {} is outside [0, {}]", length, steps);
    copy_steps({.size = length, .from = {length - 1, -1}});
    copy_steps({.size = steps - length, .from = {length}, .to = {length}});
  }
}

void reverse_sequence_gradient(Builder& b, GradContext& g) {
  g.set(0, b.op(op::ReverseSequence, {g.output_grad(), g.input(1)}, g.attrs()));
}

}  // namespace

void register_layout_ops(OpRegistry& r) {
  r.define(op::Transpose)
      .shape(transpose_shape)
      .kernel(transpose_kernel)
      .gradient(transpose_gradient)
      .with(Trait::MovesElements);
  r.define(op::Expand)
      .shape(expand_shape)
      .kernel(expand_kernel)
      .gradient(expand_gradient)
      .with(Trait::MovesElements);
  r.define(op::Tile)
      .shape(tile_shape)
      .kernel(tile_kernel)
      .gradient(tile_gradient)
      .with(Trait::MovesElements);
  r.define(op::DepthToSpace).decompose(decompose_depth_to_space);
  r.define(op::SpaceToDepth).decompose(decompose_space_to_depth);
  r.define(op::ReverseSequence)
      .shape(reverse_sequence_shape)
      .kernel(reverse_sequence_kernel)
      .gradient(reverse_sequence_gradient);
}

}  // namespace plait
