#include "training/final_activation.h"

#include "builder/replay.h"
#include "builder/scope.h"

namespace plait {
namespace {

// Whether it has the elements of its first input, perhaps in another order or type.
bool restates(const NodeRef& node) {
  return op_of(node).has(Trait::View) || node.is(op::Transpose) || node.is(op::Cast) ||
         node.is(op::CastLike);
}

// How many of its first inputs the output's elements are taken from; 0 if it computes new ones.
int source_count(const NodeRef& node) {
  if (node.is(op::Concat)) return node.input_count();
  return restates(node) || node.is(op::Slice) || node.is(op::Gather);
}

// exp(z) / sum(exp(z)) -> z - log(sum(exp(z))), as some exporters spell a softmax out.
Value spelled_out_log_softmax(Builder& b, const NodeRef& division) {
  const std::optional<NodeRef> exp = producer(division.input(0), op::Exp);
  const std::optional<NodeRef> sum = producer(division.input(1), op::ReduceSum);
  if (!exp || !sum || sum->input(0) != exp->output()) return {};
  return exp->input(0) - b.log(sum->output());
}

}  // namespace

FinalActivation final_activation(Builder& b, const Value& output) {
  using enum FinalActivation::Kind;
  const FinalActivation none{None, output};
  const std::optional<NodeRef> node = producer(output);
  if (!node || !fact_of(output).is_tensor() || !is_float(output.dtype())) return none;
  if (node->is(op::Sigmoid)) return {Sigmoid, node->input(0)};
  if (node->is(op::LogSoftmax)) return {LogSoftmax, output};
  if (node->is(op::Softmax))
    return {Softmax, b.log_softmax(node->input(0), {.axis = node->attrs()[attr::axis]})};
  if (node->is(op::Div)) {
    const Value logits = spelled_out_log_softmax(b, *node);
    return logits ? FinalActivation{Softmax, logits} : none;
  }
  if (node->is(op::Log)) {
    const FinalActivation inner = final_activation(b, node->input(0));
    return inner.kind == Softmax ? FinalActivation{LogSoftmax, inner.logits} : none;
  }
  // 1 - sigmoid(z) = sigmoid(-z): the first column of a binary classifier from scikit-learn.
  if (node->is(op::Sub) && known_scalar(node->input(0)) == 1.0) {
    const FinalActivation inner = final_activation(b, node->input(1));
    return inner.kind == Sigmoid ? FinalActivation{Sigmoid, -inner.logits} : none;
  }

  FinalActivation::Kind kind = None;
  std::vector<Value> inputs = node->inputs();
  for (int i = 0; i < source_count(*node); ++i) {
    const FinalActivation source = final_activation(b, inputs[i]);
    if (source.kind == None || (i > 0 && source.kind != kind)) return none;
    kind = source.kind;
    inputs[i] = source.logits;
  }
  if (kind == None) return none;
  return {kind, copy_node(b, node_of(*node), inputs)[0]};
}

Value origin_of(Value x) {
  while (const std::optional<NodeRef> node = producer(x)) {
    const bool activates =
        node->is(op::Softmax) || node->is(op::LogSoftmax) || node->is(op::Sigmoid);
    if (!restates(*node) && !activates && !node->is(op::ArgMax)) break;
    x = node->input(0);
  }
  return x;
}

}  // namespace plait
