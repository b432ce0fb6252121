// Optionals. At run time one is either the value that it holds, or Tensor().
#include "ops/flow/families.h"
#include "ops/op_kit.h"

namespace plait {
namespace {

void optional_shape(ShapeContext& c) {
  require(c.has_input(0) || c.attrs().has(attr::type), "needs a value, or the type of one");
  c.output() = c.has_input(0) ? static_cast<const Type&>(c.input(0)) : c.attrs()[attr::type];
  c.output().optional = true;
}

void optional_kernel(KernelContext& c) {
  c.set_output(0, c.has_input(0) ? c.retain(0) : Tensor());
}

void has_element_shape(ShapeContext& c) {
  c.set_shape(0, {});
  if (!c.has_input(0) || !c.input(0).optional) c.output().elements = Dims{c.has_input(0) ? 1 : 0};
}

void has_element_kernel(KernelContext& c) {
  *c.output().data<bool>() = c.has_input(0) && c.input(0).kind() != Kind::None;
}

void get_element_shape(ShapeContext& c) {
  require(c.input(0).kind != Kind::None, "the optional is empty");
  c.output() = static_cast<const Type&>(c.input(0));
  c.output().optional = false;
}

void get_element_kernel(KernelContext& c) {
  require(c.input(0).kind() != Kind::None, "the optional is empty");
  c.set_output(0, c.retain(0));
}

}  // namespace

void register_optional_ops(OpRegistry& r) {
  r.define(op::Optional).shape(optional_shape).kernel(optional_kernel).with(Trait::MakesOutputs);
  r.define(op::OptionalHasElement).shape(has_element_shape).kernel(has_element_kernel);
  r.define(op::OptionalGetElement)
      .shape(get_element_shape)
      .kernel(get_element_kernel)
      .with(Trait::MakesOutputs);
}

}  // namespace plait
