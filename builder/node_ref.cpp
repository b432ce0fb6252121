#include "plait/op/node.h"

#include "builder/scope.h"
#include "ir/convert.h"

namespace plait {
namespace {

const Tensor& required_value(const Value& value) {
  const Tensor* tensor = known_value(value);
  if (!tensor) throw NotYetKnown("an input's value is known only at run time");
  return *tensor;
}

}  // namespace

const Fact& fact_of(const Value& value) {
  return Scope::of(value).graph.fact(Scope::id_of(value));
}

const Tensor* known_value(const Value& value) {
  return value && fact_of(value).value ? &*fact_of(value).value : nullptr;
}

Ints known_ints(const Value& value) {
  return to_ints(required_value(value));
}

Floats known_floats(const Value& value) {
  return to_floats(required_value(value));
}

std::optional<double> known_scalar(const Value& value) {
  const Tensor* tensor = known_value(value);
  if (!tensor || tensor->size() != 1) return std::nullopt;
  const DType dtype = tensor->dtype();
  if (!is_float(dtype) && !is_integer(dtype) && dtype != DType::Bool) return std::nullopt;
  return to_floats(*tensor)[0];
}

Value scalar(Builder& b, double number, DType dtype) {
  return b.constant(Tensor::scalar(number).astype(dtype));
}

Value as_type(Builder& b, const Value& x, DType dtype) {
  return x.dtype() == dtype ? x : b.cast(x, dtype);
}

Value reshape_to(Builder& b, const Value& x, const Dims& shape) {
  return x.type().shape == shape ? x : b.reshape(x, shape, {.allowzero = true});
}

const std::string& NodeRef::op_name() const {
  return op_of(*this).name();
}

const Attributes& NodeRef::attrs() const {
  return node_of(*this).attrs;
}

int NodeRef::input_count() const {
  return static_cast<int>(node_of(*this).inputs.size());
}

int NodeRef::output_count() const {
  return static_cast<int>(node_of(*this).outputs.size());
}

Value NodeRef::input(size_t i) const {
  return i < node_of(*this).inputs.size() ? scope_->value(node_of(*this).inputs[i]) : Value();
}

Value NodeRef::output(size_t i) const {
  return i < node_of(*this).outputs.size() ? scope_->value(node_of(*this).outputs[i]) : Value();
}

std::vector<Value> NodeRef::inputs() const {
  std::vector<Value> values;
  for (const ValueId id : node_of(*this).inputs) values.push_back(scope_->value(id));
  return values;
}

std::vector<Value> NodeRef::outputs() const {
  std::vector<Value> values;
  for (const ValueId id : node_of(*this).outputs) values.push_back(scope_->value(id));
  return values;
}

OpCall NodeRef::call() const {
  return {attrs(), inputs(), output_count()};
}

std::optional<NodeRef> producer(const Value& value) {
  if (!value) return std::nullopt;
  Scope& scope = Scope::of(value);
  const int index = scope.graph.values[Scope::id_of(value)].producer;
  if (index == kNoNode) return std::nullopt;
  return scope.node(index);
}

std::optional<NodeRef> producer(const Value& value, std::string_view op_name) {
  std::optional<NodeRef> node = producer(value);
  const bool matches =
      node && node->is(op_name) && node_of(*node).outputs[0] == Scope::id_of(value);
  return matches ? node : std::nullopt;
}

}  // namespace plait
