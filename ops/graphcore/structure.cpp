// PopART's ops that only make, move or pass on elements. Its Call is loaded as plait's own.
#include <algorithm>
#include <array>
#include <limits>

#include "ops/graphcore/families.h"

namespace plait {
namespace {

Decomposition as_own_dynamic_op(OpHandle op, bool heeds_overlap) {
  return [=](Builder& b, const OpCall& c) {
    Attributes attrs = c.attrs;
    attrs.erase(attr::noOverlap);
    if (heeds_overlap) attrs.set(attr::no_overlap, c.attrs[attr::noOverlap]);
    return b.op(op, c.inputs, attrs);
  };
}

// data_type counts as PopART's DataType does, not as ONNX does.
Results init(Builder& b, const OpCall& c) {
  using enum DType;
  constexpr std::array kTypes{UInt8,   Int8,     Float8E4M3FNUZ, Float8E5M2FNUZ, UInt16,    Int16,
                              Int32,   Int64,    UInt32,         UInt64,         Bool,      Float32,
                              Float16, BFloat16, Float64,        Complex64,      Complex128};
  const int64_t number = c.attrs[attr::data_type];
  require(number >= 0 && number < std::ssize(kTypes), "data_type {} is not a type of numbers",
          number);
  return b.init(c.attrs[attr::shape], kTypes[number]);
}

Results stored_value(Builder& b, const OpCall& c) {
  const Value weight = c.input(0), value = c.input(1);
  require(may_equal(product(weight.shape()), product(value.shape())),
          "the value {} does not fit the weight {}", value.shape(), weight.shape());
  return reshape_to(b, value, weight.shape());
}

Results reshape(Builder& b, const OpCall& c) {
  return b.reshape(c.input(0), c.attrs[attr::shape]);
}

Results slice(Builder& b, const OpCall& c) {
  const Ints& starts = c.attrs[attr::starts];
  return b.slice(c.input(0), starts, c.attrs[attr::ends],
                 c.attrs.ints_or(attr::axes, axes_between(0, std::ssize(starts))));
}

// Programs match these messages, which are PopART's.
Results reverse(Builder& b, const OpCall& c) {
  const Value x = c.input(0);
  const Ints& axes = c.attrs[attr::dimensions];
  for (const int64_t axis : axes) {
    require(axis >= 0, "invalid dimension '{}'. Only positive dimensions are supported", axis);
    require(axis < x.rank(), "invalid dimension '{}' for input tensor of rank {}", axis, x.rank());
    require(std::ranges::count(axes, axis) == 1, "Dimension {} appears multiple times", axis);
  }
  if (axes.empty()) return b.identity(x);
  const Ints backwards(axes.size(), -1);
  return b.slice(x, backwards, Ints(axes.size(), std::numeric_limits<int64_t>::min()), axes,
                 backwards);
}

Results subsample(Builder& b, const OpCall& c) {
  const Ints& strides = c.attrs[attr::strides];
  for (size_t i = 0; i < strides.size(); ++i) {
    require(strides[i] > 0, "Strides invalid. {} stride at index {}", strides[i], i);
  }
  const Ints ends(strides.size(), std::numeric_limits<int64_t>::max());
  return b.slice(c.input(0), Ints(strides.size(), 0), ends, axes_between(0, std::ssize(strides)),
                 strides);
}

// Abort gives a token, since only a node whose result is needed runs. Leaving its size open keeps
// inference from running the kernel while the graph is built.
void abort_shape(ShapeContext& c) {
  c.set_shape(0, {Dim::unknown()});
}

void abort_kernel(KernelContext& c) {
  require(c.has_input(0), "the model aborted the run");
  const auto is_zero = [](double number) { return number == 0; };
  require(std::ranges::all_of(c.floats(0), is_zero),
          "the model aborted the run, since its condition is not zero");
  c.set_output(0, Tensor(DType::Int64, {1}));
}

}  // namespace

void register_graphcore_structure(OpRegistry& r) {
  r.define(op::graphcore::DynamicSlice).decompose(as_own_dynamic_op(op::DynamicSlice, true));
  r.define(op::graphcore::DynamicUpdate).decompose(as_own_dynamic_op(op::DynamicUpdate, true));
  r.define(op::graphcore::DynamicAdd).decompose(as_own_dynamic_op(op::DynamicAdd, false));
  r.define(op::graphcore::DynamicZero).decompose(as_own_dynamic_op(op::DynamicZero, false));
  r.define(op::graphcore::Init).decompose(init);

  define_alias(r, op::graphcore::Detach, op::StopGradient).no_gradient("that is its purpose");
  define_alias(r, op::graphcore::Nop, op::StopGradient).no_gradient("PopART gives it none");
  define_alias(r, op::graphcore::TensorRemap, op::Identity);
  define_alias(r, op::graphcore::PrintTensor, op::Identity);
  // A model has no state, so storing the value is left to whoever runs it.
  r.define(op::graphcore::CopyVarUpdate).decompose(stored_value);
  r.define(op::graphcore::Abort)
      .shape(abort_shape)
      .kernel(abort_kernel)
      .with(Trait::MakesOutputs)
      .no_gradient("it gives only a token");

  r.define(op::graphcore::Reshape).decompose(reshape);
  r.define(op::graphcore::Slice).decompose(slice);
  define_alias(r, op::graphcore::DepthToSpace, op::DepthToSpace);
  r.define(op::graphcore::Reverse).decompose(reverse);
  r.define(op::graphcore::Subsample).decompose(subsample);
}

}  // namespace plait
