#include "ir/shape_context.h"

#include "ir/convert.h"

namespace plait {

const Fact& ShapeContext::input(int i) const {
  require(has_input(i), "needs input {}", i);
  return *inputs_[i];
}

const Dims& ShapeContext::shape(int i) const {
  if (!input(i).shape) throw NotYetKnown("an input's rank is known only at run time");
  return *input(i).shape;
}

const Tensor& ShapeContext::value(int i) const {
  if (!knows_value(i)) throw NotYetKnown("an input's value is known only at run time");
  return *input(i).value;
}

Ints ShapeContext::ints(int i) const {
  return to_ints(value(i));
}

Floats ShapeContext::floats(int i) const {
  return to_floats(value(i));
}

Dims ShapeContext::elements(int i) const {
  if (knows_value(i)) return to_dims(ints(i));
  std::optional<Dims> elements = input(i).symbolic_elements();
  if (!elements) throw NotYetKnown("an input's length is known only at run time");
  return *std::move(elements);
}

void ShapeContext::set_shape(int i, Dims shape) {
  if (i < output_count()) outputs_[i].shape = std::move(shape);
}

void ShapeContext::set_dtype(int i, DType dtype) {
  if (i < output_count()) outputs_[i].dtype = dtype;
}

void same_shape(ShapeContext& c) {
  c.set_shape(0, c.shape(0));
}

}  // namespace plait
