// Pad and CenterCropPad. A negative amount crops, before anything is added.
#include <algorithm>

#include "ops/op_kit.h"
#include "ops/tensor/families.h"
#include "ops/tensor/graph_pieces.h"
#include "ops/tensor/indices.h"
#include "ops/tensor/strided_copy.h"

namespace plait {
namespace {

enum Input { kX, kPads, kValue, kAxes };
enum class Mode { Constant, Reflect, Edge, Wrap };

Mode mode_of(const Attributes& attrs) {
  const std::string& mode = attrs[attr::mode];
  if (mode == "constant") return Mode::Constant;
  if (mode == "reflect") return Mode::Reflect;
  if (mode == "edge") return Mode::Edge;
  require(mode == "wrap", "mode needs to be constant, reflect, edge or wrap, got '{}'", mode);
  return Mode::Wrap;
}

void pad_shape(ShapeContext& c) {
  const Mode mode = mode_of(c.attrs());
  if (mode == Mode::Constant && c.has_input(kValue)) require_one_element(c, kValue, "value");
  Dims shape = c.shape(kX);
  c.set_shape(0, unknown_dims(shape.size()));
  const Ints axes =
      c.has_input(kAxes) ? normalize_axes(c.ints(kAxes), c.rank(kX)) : first_axes(c.rank(kX));
  const Dims pads = integer_list(c, kPads, "pads");
  require(pads.size() == 2 * axes.size(), "pads {} needs two entries for each of {} axes", pads,
          axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim &before = pads[i], &after = pads[axes.size() + i];
    Dim& size = shape[axes[i]];
    const Dim padded = size + before + after;
    require(!provably_less(padded, 0), "pads {} remove more than there is of shape {}", pads,
            c.shape(kX));
    if (mode != Mode::Constant && provably_less(0, padded)) {
      require(!provably_le(size + min(before, 0) + min(after, 0), 0),
              "pads {} leave nothing of shape {} to repeat", pads, c.shape(kX));
    }
    size = padded;
  }
  c.set_shape(0, std::move(shape));
}

// Copies x into y, then extends it along one axis after another, from the innermost out.
class Padding {
 public:
  explicit Padding(KernelContext& c)
      : x_(c.input(kX)),
        y_(c.output()),
        value_(c.has_input(kValue) ? c.input(kValue) : zero_of(x_.dtype())),
        pads_(c.input(kPads)),
        axes_(c.has_input(kAxes) ? &c.input(kAxes) : nullptr),
        mode_(mode_of(c.attrs())) {}

  void run() {
    const int rank = y_.rank();
    for (int axis = 0; axis < rank; ++axis) {
      if (kept(axis).size <= 0) return fill(y_, value_);
    }
    copy_window(x_, y_, rank, [&](int axis) { return kept(axis); });
    for (int axis = rank - 1; axis >= 0; --axis) {
      const AxisWindow inside = kept(axis);
      const int64_t end = inside.to.start + inside.size;
      extend(axis, {inside.to.start - 1, -1}, inside.to.start);
      extend(axis, {end, 1}, y_.shape()[axis] - end);
    }
  }

 private:
  // The part of x that reaches y.
  AxisWindow kept(int axis) const {
    int64_t before = 0;
    for (int64_t i = 0; i < std::ssize(pads_) / 2; ++i) {
      if ((axes_.empty() ? i : from_start(axes_[i], x_.rank())) == axis) before = pads_[i];
    }
    const int64_t start = std::max<int64_t>(before, 0);
    const int64_t end = std::min(before + x_.shape()[axis], y_.shape()[axis]);
    return {end - start, {start - before}, {start}};
  }

  // Writes `count` slices along the axis, walking outward. Reflection and wrapping repeat what has
  // just been written, a period at a time.
  void extend(int axis, Walk outward, int64_t count) {
    const int64_t size = kept(axis).size;
    const int64_t out = outward.step;
    while (count > 0) {
      AxisWindow border{.size = count, .from = {outward.start - out, 0}, .to = outward};
      if (mode_ == Mode::Wrap && size > 1) {
        border = {std::min(count, size), {outward.start - size * out, out}, outward};
      } else if (mode_ == Mode::Reflect && size > 1) {
        border = {std::min(count, size - 1), {outward.start - 2 * out, -out}, outward};
      }
      write(axis, border);
      outward.start += border.size * out;
      count -= border.size;
    }
  }

  void write(int padded_axis, AxisWindow border) {
    if (border.to.step < 0) {
      // Forward runs are the fast ones.
      const int64_t last = border.size - 1;
      border.from = {border.from.start + last * border.from.step, -border.from.step};
      border.to = {border.to.start - last, 1};
    }
    const bool constant = mode_ == Mode::Constant;
    copy_window(constant ? value_ : y_, y_, y_.rank(), [&](int axis) {
      AxisWindow window = axis == padded_axis ? border : AxisWindow{y_.shape()[axis]};
      if (axis < padded_axis) {
        window = kept(axis);
        window.from = window.to;
      }
      if (constant) window.from = {0, 0};
      return window;
    });
  }

  const Tensor& x_;
  Tensor& y_;
  const Tensor& value_;
  Indices pads_;
  Indices axes_;
  Mode mode_;
};

void pad_kernel(KernelContext& c) {
  Padding(c).run();
}

void pad_gradient(Builder& b, GradContext& g) {
  const Value x = g.input(kX), pads = g.input(kPads), axes = g.input(kAxes), dy = g.output_grad();
  if (mode_of(g.attrs()) != Mode::Constant) {
    if (!g.wants(kX)) return;
    return g.set(kX, gradient_by_positions(b, x, dy, [&](const Value& positions) {
                   return b.pad(positions, pads, {}, axes, {.mode = g.attrs()[attr::mode]});
                 }));
  }
  if (g.wants(kX)) g.set(kX, reshape_like(b, b.pad(dy, b.sub(0, pads), {}, axes), x));
  if (g.input(kValue) && g.wants(kValue)) {
    const Value is_border = b.pad(b.zeros_like(x), pads, 1, axes);
    g.set(kValue, reshape_like(b, b.reduce_sum(b.mul(dy, is_border)), g.input(kValue)));
  }
}

void center_crop_pad_shape(ShapeContext& c) {
  Dims shape = c.shape(kX);
  c.set_shape(0, unknown_dims(shape.size()));
  const Ints axes =
      normalize_axes(c.attrs().ints_or(attr::axes, first_axes(c.rank(kX))), c.rank(kX));
  const Dims sizes = size_list(c, 1, "shape");
  require(sizes.size() == axes.size(), "shape {} needs an entry for each of axes {}", sizes, axes);
  for (size_t i = 0; i < axes.size(); ++i) shape[axes[i]] = sizes[i];
  c.set_shape(0, std::move(shape));
}

// Division truncates, so whether it pads or crops, an odd element falls at the end.
Results decompose_center_crop_pad(Builder& b, const OpCall& c) {
  const Value x = c.input(kX);
  const Ints axes = c.attrs.ints_or(attr::axes, first_axes(x.rank()));
  const Value growth = b.sub(as_type(b, c.input(1), DType::Int64), b.gather(b.shape(x), axes));
  const Value before = b.div(growth, 2);
  return b.pad(x, b.concat({before, b.sub(growth, before)}, 0), {}, axes);
}

}  // namespace

void register_padding_ops(OpRegistry& r) {
  r.define(op::Pad)
      .shape(pad_shape)
      .kernel(pad_kernel)
      .gradient(pad_gradient)
      .with(Trait::MovesElements);
  r.define(op::CenterCropPad).shape(center_crop_pad_shape).decompose(decompose_center_crop_pad);
}

}  // namespace plait
