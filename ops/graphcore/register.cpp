#include "ops/contrib/pieces.h"
#include "ops/graphcore/families.h"
#include "ops/groups.h"

namespace plait {

OpDef& define_alias(OpRegistry& r, OpHandle alias, OpHandle op) {
  return r.define(alias).decompose([op](Builder& b, const OpCall& c) {
    return b.op(op, c.inputs, attributes_for(op, c.attrs));
  });
}

void register_graphcore_ops(OpRegistry& r) {
  register_graphcore_elementwise(r);
  register_graphcore_extrema(r);
  register_graphcore_layers(r);
  register_graphcore_losses(r);
  register_graphcore_selection(r);
  register_graphcore_sequences(r);
  register_graphcore_splines(r);
  register_graphcore_structure(r);
}

}  // namespace plait
