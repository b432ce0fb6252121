// Ops that converters wrote before ONNX had them, or had them in this form.
#include "ops/contrib/families.h"
#include "ops/contrib/pieces.h"
#include "ops/tensor/graph_pieces.h"

namespace plait {
namespace {

Results grid_sample(Builder& b, const OpCall& c) {
  const char* const modes[] = {"linear", "nearest", "cubic"};
  Attributes attrs = c.attrs;
  attrs.set(attr::mode, modes[choice(c.attrs, attr::mode, {"bilinear", "nearest", "bicubic"})]);
  return b.op(op::GridSample, c.inputs, attrs);
}

Results range(Builder& b, const OpCall& c) {
  const Operand delta = c.input(2) ? Operand(as_scalar(b, c.input(2))) : Operand(1);
  return b.range(as_scalar(b, c.input(0)), as_scalar(b, c.input(1)), delta);
}

Results expand_dims(Builder& b, const OpCall& c) {
  return b.unsqueeze(c.input(0), b.reshape(as_type(b, c.input(1), DType::Int64), {1}));
}

Results unique(Builder& b, const OpCall& c) {
  require_rank(c.input(0), "x", 1);
  const auto found = b.unique(c.input(0), {.sorted = false});
  return {found[0], found[2], found[3]};
}

}  // namespace

void register_contrib_aliases(OpRegistry& r) {
  r.define(op::microsoft::Trilu).decompose([](Builder& b, const OpCall& c) {
    return b.op(op::Trilu, c.inputs, c.attrs);
  });
  r.define(op::microsoft::GatherND).decompose([](Builder& b, const OpCall& c) {
    return b.op(op::GatherND, c.inputs);
  });
  r.define(op::microsoft::GridSample).decompose(grid_sample);
  r.define(op::microsoft::Range).decompose(range);
  r.define(op::microsoft::ExpandDims).decompose(expand_dims);
  r.define(op::microsoft::Unique)
      .decompose(unique)
      .no_gradient("any change to one of two equal elements changes its shape");
}

}  // namespace plait
