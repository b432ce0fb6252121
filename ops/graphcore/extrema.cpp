// Max, Min and their reductions with PopART's gradient: each element that ties gets all of it.
#include "ops/graphcore/families.h"
#include "ops/math/elementwise.h"
#include "ops/math/reductions.h"

namespace plait {
namespace {

void extremum_gradient(Builder& b, GradContext& g) {
  for (int i = 0; i < g.input_count(); ++i) {
    set_unbroadcast(b, g, i,
                    [&] { return b.where(b.equal(g.input(i), g.output()), g.output_grad(), 0); });
  }
}

void reduction_gradient(Builder& b, GradContext& g) {
  const Reduction reduction(b, g.node().call());
  const Value wins = b.equal(g.input(0), reduction.restore_axes(g.output()));
  g.set(0, b.where(wins, reduction.restore_axes(g.output_grad()), 0));
}

}  // namespace

void register_graphcore_extrema(OpRegistry& r) {
  define_alias(r, op::graphcore::Max, op::Max).gradient(extremum_gradient);
  define_alias(r, op::graphcore::Min, op::Min).gradient(extremum_gradient);
  define_alias(r, op::graphcore::ReduceMax, op::ReduceMax).gradient(reduction_gradient);
  define_alias(r, op::graphcore::ReduceMin, op::ReduceMin).gradient(reduction_gradient);
}

}  // namespace plait
