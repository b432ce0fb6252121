// CropAndResize, which is TensorFlow's op on channels-first images.
#include "ops/contrib/families.h"
#include "ops/contrib/pieces.h"
#include "ops/tensor/graph_pieces.h"

namespace plait {
namespace {

/// Where the crops sample one axis of the image. Each is [boxes, height, 1] or [boxes, 1, width].
struct Samples {
  Value is_inside;
  Value before;
  Value after;
  /// The share of the pixel after.
  Value fraction;
};

// A box is (y1, x1, y2, x2), where 0 and 1 are the centres of the first and the last pixel.
Samples samples_along(Builder& b, const OpCall& c, int64_t axis, bool is_nearest) {
  const Value boxes = widen(b, c.input(1));
  const Value last = b.cast(size_along(b, c.input(0), 2 + axis) - 1, boxes.dtype());
  const Value from = b.gather(boxes, {axis}, {.axis = 1});
  const Value to = b.gather(boxes, {axis + 2}, {.axis = 1});
  const Value count = b.cast(b.gather(c.input(3), axis), boxes.dtype());
  const Value step = (to - from) * last / b.max({count - 1, 1});
  // A single sample lies in the middle.
  const Value first = b.where(b.greater(count, 1), from * last, (from + to) * 0.5 * last);
  const Value indices = b.range(0, count, 1);
  // The last sample is placed exactly, so that rounding cannot move it off the image.
  const Value is_last = b.logical_and(b.equal(indices, count - 1), b.greater(count, 1));
  const Value place = b.unsqueeze(b.where(is_last, to * last, first + indices * step), {2 - axis});

  const Value is_inside = b.logical_and(b.greater_or_equal(place, 0), b.less_or_equal(place, last));
  const Value inside = b.where(is_inside, place, 0);
  const Value before = b.floor(is_nearest ? inside + 0.5 : inside);
  return {is_inside, b.cast(before, DType::Int64), b.cast(b.ceil(inside), DType::Int64),
          inside - before};
}

Results crop_and_resize(Builder& b, const OpCall& c) {
  const Value x = c.input(0);
  require_rank(x, "x", 4);
  require_rank(c.input(1), "boxes", 2);
  require_rank(c.input(2), "batch_indices", 1);
  require_rank(c.input(3), "crop_size", 1);
  const bool is_nearest = choice(c.attrs, attr::mode, {"bilinear", "nearest"}) == 1;
  const Samples rows = samples_along(b, c, 0, is_nearest);
  const Samples columns = samples_along(b, c, 1, is_nearest);

  // [batch * height * width, channels]
  const Value pixels = b.flatten(b.transpose(widen(b, x), {0, 2, 3, 1}), {.axis = 3});
  const Value image = b.unsqueeze(as_type(b, c.input(2), DType::Int64), {1, 2});
  const auto pixel = [&](const Value& row, const Value& column) {
    return b.gather(pixels, (image * size_along(b, x, 2) + row) * size_along(b, x, 3) + column);
  };
  const auto between = [&](const Value& before, const Value& after, const Samples& samples) {
    return before + (after - before) * b.unsqueeze(samples.fraction, {3});
  };
  const auto along_row = [&](const Value& row) {
    return between(pixel(row, columns.before), pixel(row, columns.after), columns);
  };
  const Value crops = is_nearest ? pixel(rows.before, columns.before)
                                 : between(along_row(rows.before), along_row(rows.after), rows);
  const Value is_inside = b.unsqueeze(b.logical_and(rows.is_inside, columns.is_inside), {3});
  const Value y = b.where(is_inside, crops, c.attrs[attr::extrapolation_value]);
  return as_type(b, b.transpose(y, {0, 3, 1, 2}), x.dtype());
}

}  // namespace

void register_contrib_crops(OpRegistry& r) {
  r.define(op::microsoft::CropAndResize).decompose(crop_and_resize);
}

}  // namespace plait
