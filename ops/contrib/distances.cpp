// CDist: the distance from each row of one matrix to each row of another.
#include "ops/contrib/families.h"
#include "ops/contrib/pieces.h"

namespace plait {
namespace {

// |p - q|^2 = |p|^2 + |q|^2 - 2 p.q. For neighbours the terms cancel, so they are kept in float64.
Results pairwise_distances(Builder& b, const OpCall& c) {
  require_rank(c.input(0), "a", 2);
  require_rank(c.input(1), "b", 2);
  const bool is_squared = choice(c.attrs, attr::metric, {"sqeuclidean", "euclidean"}) == 0;
  const Value p = as_type(b, c.input(0), DType::Float64);
  const Value q = b.transpose(as_type(b, c.input(1), DType::Float64));
  const Value squares =
      b.matmul(p * -2, q) + b.reduce_sum_square(p, {1}) + b.reduce_sum_square(q, {0});
  const Value rounded = as_type(b, b.max({squares, 0}), widened(c.input(0).dtype()));
  return as_type(b, is_squared ? rounded : b.sqrt(rounded), c.input(0).dtype());
}

}  // namespace

void register_contrib_distances(OpRegistry& r) {
  r.define(op::microsoft::CDist).decompose(pairwise_distances);
}

}  // namespace plait
