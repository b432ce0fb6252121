// Col2Im and DeformConv, which address each tap of each window by its coordinates.
#include "ops/nn/convolution.h"
#include "ops/nn/families.h"
#include "ops/nn/formulas.h"
#include "ops/nn/interpolation.h"

namespace plait {
namespace {

// Where each tap of each window lies along one axis of the padded input, as [taps, windows].
Value tap_positions(Builder& b, const SymbolicWindow& window, int axis) {
  const auto along = [&](const Dims& sizes, int64_t step) {
    const Value steps = positions(b, sizes[axis]) * step;
    Dims shape(sizes.size(), Dim(1));
    shape[axis] = sizes[axis];
    return reshape_to(b, b.expand(reshape_to(b, steps, shape), sizes), {product(sizes)});
  };
  return b.unsqueeze(along(window.kernel, window.dilations[axis]), {1}) +
         along(window.output, window.strides[axis]);
}

// Col2Im

SymbolicWindow block_window(const Attributes& attrs, const Dims& image, const Dims& block) {
  require(image.size() == block.size(), "image_shape {} and block_shape {} differ in length", image,
          block);
  return conv_window(attrs, image_shape(1, 1, image), image_shape(1, 1, block));
}

void col2im_shape(ShapeContext& c) {
  const Dims& x = shape_of_rank(c, 0, "x", 3);
  const SymbolicWindow window = block_window(c.attrs(), c.elements(1), c.elements(2));
  const Dim taps = product(window.kernel);
  const Dim channels = x[1] / taps;
  require(may_equal(channels * taps, x[1]) && may_equal(x[2], product(window.output)),
          "x {} needs a multiple of {} rows, and a column for each of the {} blocks", x, taps,
          product(window.output));
  c.set_shape(0, image_shape(x[0], channels, window.input));
}

Results decompose_col2im(Builder& b, const OpCall& c) {
  const Value x = widen(b, c.input(0));
  const SymbolicWindow window =
      block_window(c.attrs, known_sizes(c.input(1)), known_sizes(c.input(2)));
  Dims padded;
  Dims ends;
  Value offsets = scalar(b, 0, DType::Int64);
  for (int axis = 0; axis < window.rank(); ++axis) {
    ends.push_back(window.pads_begin[axis] + window.input[axis]);
    padded.push_back(ends.back() + window.pads_end[axis]);
    offsets = offsets * padded.back() + tap_positions(b, window, axis);
  }
  const Dim channels = x.dim(1) / product(window.kernel);
  const Dims reads{x.dim(0), channels, product(offsets.shape())};
  const Value sums =
      b.scatter_elements(filled(b, {x.dim(0), channels, product(padded)}, 0, x.dtype()),
                         b.expand(b.reshape(offsets, {-1}), reads), reshape_to(b, x, reads),
                         {.axis = 2, .reduction = "add"});
  const Value image = reshape_to(b, sums, image_shape(x.dim(0), channels, padded));
  const Value y = b.slice(image, window.pads_begin, ends, axes_between(2, image.rank()));
  return as_type(b, y, c.input(0).dtype());
}

// DeformConv

enum Input { X, W, Offset, Bias, Mask };

void deform_conv_shape(ShapeContext& c) {
  const Dims& x = c.shape(X);
  const Dims y = conv_shape(c.attrs(), x, c.shape(W));
  const SymbolicWindow window = conv_window(c.attrs(), x, c.shape(W));
  require(window.rank() <= kMostInterpolatedAxes, "x {} has more than {} spatial axes", x,
          kMostInterpolatedAxes);
  const int64_t groups = c.attrs()[attr::offset_group];
  require(groups > 0 && may_equal(x[1] / groups * groups, x[1]),
          "{} channels do not divide into {} offset groups", x[1], groups);
  const Dim taps = product(window.kernel) * groups;
  require_shape(c, Offset, "offset", image_shape(x[0], taps * window.rank(), window.output));
  require_shape(c, Mask, "mask", image_shape(x[0], taps, window.output));
  require_shape(c, Bias, "bias", {y[1]});
  c.set_shape(0, y);
}

// Interpolates the column matrix of the moved windows, and multiplies the weights with it.
Results decompose_deform_conv(Builder& b, const OpCall& c) {
  const Value x = widen(b, c.input(X));
  const Dims w = c.input(W).shape();
  const SymbolicWindow window = conv_window(c.attrs, x.shape(), w);
  const Dim taps = product(window.kernel);
  const Dim windows = product(window.output);

  // Each offset group is read as an image of its own.
  const int64_t offset_groups = c.attrs[attr::offset_group];
  const Dim images = x.dim(0) * offset_groups;
  const Value image = reshape_to(b, x, image_shape(images, x.dim(1) / offset_groups, window.input));
  const Value offsets =
      reshape_to(b, widen(b, c.input(Offset)), {images, taps, window.rank(), windows});
  std::vector<Taps> axes;
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Value regular = tap_positions(b, window, axis) - window.pads_begin[axis];
    axes.push_back(linear_taps(b, pick(b, offsets, 2, axis) + b.cast(regular, x.dtype())));
  }
  Value columns =
      channels_first(b, b.sum(weighted_reads(b, channels_last(b, image), axes, Outside::Zeros)));
  if (c.input(Mask)) {
    columns = columns * reshape_to(b, widen(b, c.input(Mask)), {images, 1, taps, windows});
  }

  const int64_t groups = c.attrs[attr::group];
  const Dim depth = w[1] * taps;
  const Value products =
      b.matmul(reshape_to(b, widen(b, c.input(W)), {groups, w[0] / groups, depth}),
               reshape_to(b, columns, {x.dim(0), groups, depth, windows}));
  Value y = reshape_to(b, products, image_shape(x.dim(0), w[0], window.output));
  if (c.input(Bias)) y = y + per_channel(b, widen(b, c.input(Bias)), y.rank());
  return as_type(b, y, c.input(X).dtype());
}

}  // namespace

void register_columns(OpRegistry& r) {
  r.define(op::Col2Im).shape(col2im_shape).decompose(decompose_col2im);
  r.define(op::DeformConv).shape(deform_conv_shape).decompose(decompose_deform_conv);
}

}  // namespace plait
