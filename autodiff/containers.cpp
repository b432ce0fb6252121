// The gradients of sequences and optionals.
#include <map>

#include "autodiff/bodies.h"
#include "autodiff/rules.h"
#include "ops/tensor/graph_pieces.h"

namespace plait {
namespace {

// The sequence of f(items), where `items` has an item of each of the sequences.
Value map_items(Builder& b, const std::vector<Value>& sequences, const BodyFunction& f) {
  std::vector<Type> types;
  for (const Value& sequence : sequences) types.push_back(item_type(sequence));
  return b.sequence_map(make_body(b, types, f), sequences);
}

// The position counted from the front of the sequence. An absent one is the last.
Value from_front(Builder& b, const Value& sequence, const Value& position) {
  const Value length = b.sequence_length(sequence);
  if (!position) return b.sub(length, 1);
  const Value index = as_type(b, position, DType::Int64);
  return b.where(b.less(index, 0), b.add(index, length), index);
}

void construct_gradient(Builder& b, RuleContext& g) {
  for (int i = 0; i < g.input_count(); ++i) {
    if (g.wants(i)) g.set(i, b.sequence_at(g.output_grad(), i));
  }
}

void insert_gradient(Builder& b, RuleContext& g) {
  const Value dy = g.output_grad();
  const Value position =
      g.input(2) ? from_front(b, g.input(0), g.input(2)) : scalar(b, -1, DType::Int64);
  if (g.wants(0)) g.set(0, b.sequence_erase(dy, position));
  if (g.wants(1)) g.set(1, b.sequence_at(dy, position));
}

void erase_gradient(Builder& b, RuleContext& g) {
  const Value position = from_front(b, g.input(0), g.input(1));
  const Value zeros = b.zeros_like(b.sequence_at(g.input(0), position));
  g.set(0, b.sequence_insert(g.output_grad(), zeros, position));
}

// Only one item of the sum changes, so the others are not touched.
void at_gradient(Builder& b, RuleContext& g) {
  Value sum = g.take(0);
  if (!sum) sum = zero_gradient_for(b, g.input(0));
  const Value position = from_front(b, g.input(0), g.input(1));
  const Value item = b.add(b.sequence_at(sum, position), g.output_grad());
  g.set(0, b.sequence_insert(b.sequence_erase(sum, position), item, position));
}

void split_gradient(Builder& b, RuleContext& g) {
  const bool dropped_axis = !g.input(1) && !g.attrs()[attr::keepdims];
  g.set(0,
        b.concat_from_sequence(g.output_grad(), g.attrs()[attr::axis], {.new_axis = dropped_axis}));
}

void concat_gradient(Builder& b, RuleContext& g) {
  const int64_t axis = g.attrs()[attr::axis];
  if (g.attrs()[attr::new_axis]) {
    return g.set(0, b.split_to_sequence(g.output_grad(), {}, {.axis = axis, .keepdims = false}));
  }
  const Value sizes = map_items(b, {g.input(0)}, [&](Builder& body, const std::vector<Value>& x) {
    return size_along(body, x[0], axis);
  });
  g.set(0, b.split_to_sequence(g.output_grad(), b.concat_from_sequence(sizes, 0), {.axis = axis}));
}

void pass_through(Builder&, RuleContext& g) {
  g.set(0, g.output_grad());
}

}  // namespace

StructuralRule container_rule(const Op& op) {
  static const std::map<std::string, StructuralRule> rules = {
      {op::SequenceConstruct, construct_gradient},
      {op::SequenceInsert, insert_gradient},
      {op::SequenceErase, erase_gradient},
      {op::SequenceAt, at_gradient},
      {op::SplitToSequence, split_gradient},
      {op::ConcatFromSequence, concat_gradient},
      {op::Optional, pass_through},
      {op::OptionalGetElement, pass_through},
  };
  const auto rule = rules.find(op.name());
  return rule == rules.end() ? nullptr : rule->second;
}

bool is_differentiable(const Type& type) {
  return is_float(type.dtype) && type.key == DType::Undefined;
}

Value zero_gradient_for(Builder& b, const Value& value) {
  if (value.type().optional) return zero_gradient_for(b, b.optional_get_element(value));
  if (value.type().kind != Kind::Sequence) return b.zeros_like(value);
  return map_items(b, {value}, [](Builder& body, const std::vector<Value>& items) {
    return body.zeros_like(items[0]);
  });
}

Value sum_of_gradients(Builder& b, const Value& first, const Value& second) {
  if (first.type().kind != Kind::Sequence) return b.add(first, second);
  return map_items(b, {first, second}, [](Builder& body, const std::vector<Value>& items) {
    return body.add(items[0], items[1]);
  });
}

}  // namespace plait
