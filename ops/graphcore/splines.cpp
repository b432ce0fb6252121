// The two halves of SplineCNN's convolution (Fey et al., 2018).
#include "ops/contrib/pieces.h"
#include "ops/graphcore/families.h"

namespace plait {
namespace {

// The degree + 1 uniform B-splines that are not zero at t in [0, 1).
std::vector<Value> basis_functions(const Value& t, int64_t degree) {
  const Value u = 1 - t;
  if (degree == 1) return {u, t};
  if (degree == 2) return {u * u / 2, t * u + 0.5, t * t / 2};
  const auto inner = [](const Value& v) { return (v * v * (v - 2) * 3 + 4) / 6; };
  return {u * u * u / 6, inner(t), inner(u), t * t * t / 6};
}

// Each edge gets the products of one function for each dimension, the first varying fastest, and
// the index of each product's control point.
Results spline_basis(Builder& b, const OpCall& c) {
  constexpr int64_t kMaxDimensions = 16;
  require_rank(c.input(0), "pseudo", 2);
  const int64_t degree = c.attrs[attr::degree];
  require(degree >= 1 && degree <= 3, "degree needs to be 1, 2 or 3, got {}", degree);
  const Value pseudo = widen(b, c.input(0));
  const Dim edges = pseudo.dim(0);
  const int64_t dimensions = to_shape({unify(pseudo.dim(1), product(c.input(1).shape()))})[0];
  require(dimensions <= kMaxDimensions, "pseudo may have at most {} dimensions, got {}",
          kMaxDimensions, dimensions);
  for (const int i : {1, 2}) {
    require(may_equal(c.input(i).shape(), Dims{pseudo.dim(1)}),
            "kernel_size and is_open need shape [{}], got {}", pseudo.dim(1), c.input(i).shape());
  }
  const Value sizes = as_type(b, c.input(1), DType::Int64);
  const Value intervals = sizes - as_type(b, c.input(2), DType::Int64) * degree;
  const Value scaled = b.unsqueeze(pseudo * b.cast(intervals, pseudo.dtype()), {2, 3});

  Value basis = filled(b, {edges, 1, 1}, 1, pseudo.dtype());
  Value index = filled(b, {edges, 1, 1}, 0, DType::Int64);
  Value stride = scalar(b, 1, DType::Int64);
  const Value neighbours = b.unsqueeze(positions(b, degree + 1), {1});
  for (int64_t d = 0; d < dimensions; ++d) {
    const Value place = pick(b, scaled, 1, d), size = pick(b, sizes, 0, d);
    const Value cell = b.floor(place);
    const Value weights = b.concat(basis_functions(place - cell, degree), 1);
    const Value points = b.mod(b.cast(cell, DType::Int64) + neighbours, size);
    const Dims row{edges, 1, basis.dim(2) * (degree + 1)};
    basis = reshape_to(b, weights * basis, row);
    index = reshape_to(b, points * stride + index, row);
    stride = stride * size;
  }
  return {as_type(b, b.squeeze(basis, {1}), c.input(0).dtype()),
          b.cast(b.squeeze(index, {1}), DType::Int32)};
}

// y[e] = sum over s of basis[e, s] * x[e] @ weight[index[e, s]].
Results spline_weighting(Builder& b, const OpCall& c) {
  const Value x = widen(b, c.input(0)), weight = widen(b, c.input(1));
  const Value basis = widen(b, c.input(2)), index = c.input(3);
  require_rank(x, "x", 2);
  require_rank(weight, "weight", 3);
  require_rank(basis, "basis", 2);
  require(may_equal(basis.dim(0), x.dim(0)) && may_equal(index.shape(), basis.shape()),
          "basis {} and index {} need one shape, with a row for each of x {}", basis.shape(),
          index.shape(), x.shape());
  const Value products = b.matmul(b.unsqueeze(x, {1, 2}), b.gather(weight, index));
  const Value y = b.reduce_sum(products * b.unsqueeze(basis, {2, 3}), {1, 2}, {.keepdims = false});
  return as_type(b, y, c.input(0).dtype());
}

}  // namespace

void register_graphcore_splines(OpRegistry& r) {
  r.define(op::graphcore::SplineBasis).decompose(spline_basis);
  r.define(op::graphcore::SplineWeighting).decompose(spline_weighting);
}

}  // namespace plait
