// GridSample, and AffineGrid, which makes grids for it. A grid's coordinates run from -1 to 1
// across the image, and name the last spatial axis first.
#include "ops/nn/families.h"
#include "ops/nn/formulas.h"
#include "ops/nn/interpolation.h"

namespace plait {
namespace {

Outside outside_of(const Attributes& attrs) {
  const Outside reflection =
      attrs[attr::align_corners] ? Outside::ReflectAtCentres : Outside::ReflectAtEdges;
  const int padding = choice(attrs, attr::padding_mode, {"zeros", "border", "reflection"});
  return std::array{Outside::Zeros, Outside::Border, reflection}[padding];
}

auto taps_of(const Attributes& attrs) {
  const int mode = choice(attrs, attr::mode, {"nearest", "linear", "cubic"});
  return std::array{nearest_taps, linear_taps, cubic_taps}[mode];
}

void grid_sample_shape(ShapeContext& c) {
  outside_of(c.attrs());
  require(taps_of(c.attrs()) == nearest_taps || is_float(c.dtype(0)) || is_integer(c.dtype(0)),
          "only mode 'nearest' can sample {}", c.dtype(0));
  const Dims& x = c.shape(0);
  const int spatial = c.rank(0) - 2;
  require(1 <= spatial && spatial <= kMostInterpolatedAxes,
          "x needs a batch, channels and 1 to {} spatial axes, got shape {}", kMostInterpolatedAxes,
          x);
  Dims y = shape_of_rank(c, 1, "grid", c.rank(0));
  require(may_equal(y[0], x[0]) && may_equal(y.back(), spatial),
          "grid {} needs the batch of x {}, and {} coordinates for each point", y, x, spatial);
  y.pop_back();
  y.insert(y.begin() + 1, x[1]);
  c.set_shape(0, y);
}

Results decompose_grid_sample(Builder& b, const OpCall& c) {
  const auto taps = taps_of(c.attrs);
  const DType dtype = c.input(0).dtype();
  Value x = c.input(0);
  Value grid = widen(b, c.input(1));
  if (taps != nearest_taps) {
    x = is_float(dtype) ? widen(b, x) : b.cast(x, DType::Float64);
    grid = as_type(b, grid, x.dtype());
  }
  std::vector<Taps> axes;
  for (int axis = 2; axis < x.rank(); ++axis) {
    const Value unit = (pick(b, grid, -1, x.rank() - 1 - axis) + 1) * 0.5;
    const Value size = size_as(b, x.dim(axis), grid.dtype());
    axes.push_back(taps(b, c.attrs[attr::align_corners] ? unit * (size - 1) : unit * size - 0.5));
  }
  const auto terms = weighted_reads(b, channels_last(b, x), axes, outside_of(c.attrs));
  return as_type(b, channels_first(b, terms.size() == 1 ? terms[0] : b.sum(terms)), dtype);
}

void affine_grid_shape(ShapeContext& c) {
  const Dim count = shape_of_rank(c, 1, "size", 1)[0];
  require(may_equal(count, 4) || may_equal(count, 5), "size needs 4 or 5 numbers, got {}", count);
  const Dims size = c.elements(1);
  const auto spatial = std::ssize(size) - 2;
  require_shape(c, 0, "theta", {size[0], spatial, spatial + 1});
  Dims grid{unify(c.shape(0)[0], size[0])};
  grid.insert(grid.end(), size.begin() + 2, size.end());
  grid.push_back(spatial);
  c.set_shape(0, grid);
}

// grid = theta's last column + the sum over axes of that axis's column * the coordinate along it.
Results decompose_affine_grid(Builder& b, const OpCall& c) {
  const Value theta = widen(b, c.input(0));
  const int64_t spatial = to_shape({c.input(1).dim(0)})[0] - 2;
  const auto column = [&](int64_t i) {
    return b.unsqueeze(pick(b, theta, 2, i), axes_between(1, spatial + 1));
  };
  Value grid = column(spatial);
  for (int64_t axis = 0; axis < spatial; ++axis) {
    const Value count = as_type(b, b.gather(c.input(1), axis + 2), DType::Int64);
    const Value size = b.cast(count, theta.dtype());
    const Value twice = b.cast(b.range(0, count, 1), theta.dtype()) * 2;
    const Value coordinate =
        c.attrs[attr::align_corners] ? twice / b.max({size - 1, 1}) - 1 : (twice + 1) / size - 1;
    const Value along_axis = b.unsqueeze(coordinate, axes_between(1, spatial - axis + 1));
    grid = grid + column(spatial - 1 - axis) * along_axis;
  }
  return as_type(b, grid, c.input(0).dtype());
}

}  // namespace

void register_grids(OpRegistry& r) {
  r.define(op::GridSample).shape(grid_sample_shape).decompose(decompose_grid_sample);
  r.define(op::AffineGrid).shape(affine_grid_shape).decompose(decompose_affine_grid);
}

}  // namespace plait
