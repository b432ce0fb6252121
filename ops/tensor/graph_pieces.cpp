#include "ops/tensor/graph_pieces.h"

#include "ir/axes.h"
#include "ir/graph.h"
#include "ir/op.h"
#include "ops/tensor/indices.h"

namespace plait {

Value size_along(Builder& b, const Value& x, int64_t axis) {
  if (axis == -1) return b.shape(x, {.start = axis});
  return b.shape(x, {.start = axis, .end = axis + 1});
}

Value indices_along(Builder& b, const Value& x, int64_t axis) {
  return b.range(0, b.gather(b.shape(x), axis), 1);
}

Value reshape_like(Builder& b, const Value& x, const Value& like) {
  return b.reshape(x, b.shape(like), {.allowzero = true});
}

Value as_scalar(Builder& b, const Value& x) {
  return has_rank(x) && x.rank() == 0 ? x : b.reshape(x, Tensor(DType::Int64, {0}));
}

Value move_axis(Builder& b, const Value& x, int from, int to) {
  if (from == to) return x;
  Ints perm = first_axes(x.rank());
  perm.erase(perm.begin() + from);
  perm.insert(perm.begin() + to, from);
  return b.transpose(x, perm);
}

Value gradient_by_positions(Builder& b, const Value& x, const Value& dy,
                            const std::function<Value(const Value& positions)>& move) {
  const Value sources = move(reshape_like(b, b.range(0, b.size(x), 1), x));
  const Value sums = b.scatter_elements(b.reshape(b.zeros_like(x), {-1}), b.reshape(sources, {-1}),
                                        b.reshape(dy, {-1}), {.reduction = "add"});
  return reshape_like(b, sums, x);
}

Value gradient_by_positions(Builder& b, GradContext& g) {
  return gradient_by_positions(b, g.input(0), g.output_grad(), [&](const Value& positions) {
    std::vector<Value> inputs = g.node().inputs();
    inputs[0] = positions;
    return b.op(g.node().op_name(), inputs, g.attrs())[0];
  });
}

Value running_gradient(Builder& b, GradContext& g, int input) {
  const Value so_far = g.take(input);
  return so_far ? so_far : b.zeros_like(g.input(input));
}

}  // namespace plait
