#include "training/final_activation.h"

#include <algorithm>

#include "builder/replay.h"
#include "builder/scope.h"
#include "ir/convert.h"

namespace plait {
namespace {

// Whether it has the elements of its first input, perhaps in another order or type.
bool restates(const NodeRef& node) {
  return op_of(node).has(Trait::View) || node.is(op::Transpose) || node.is(op::Cast) ||
         node.is(op::CastLike);
}

// Whether its outputs' elements are copies of its sources'.
bool selects(const NodeRef& node) {
  return restates(node) || node.is(op::Concat) || node.is(op::Slice) || node.is(op::Split) ||
         node.is(op::Gather) || node.is(op::GatherElements) || node.is(op::GatherND) ||
         node.is(op::Expand) || node.is(op::Tile);
}

// Whether it makes probabilities of probabilities, as a mean of them does.
bool mixes(const NodeRef& node) {
  return node.is(op::Mean) || node.is(op::ReduceMean) || node.is(op::ReduceMax) ||
         node.is(op::AveragePool) || node.is(op::GlobalAveragePool) || node.is(op::MaxPool) ||
         node.is(op::GlobalMaxPool) || node.is(op::Resize) || node.is(op::Clip) ||
         node.is(op::Dropout);
}

// The inverse of the activation. A probability of exactly 0 or 1 must not give an infinite logit.
Value logits_of(Builder& b, const Value& probabilities, FinalActivation::Kind kind) {
  const Value p = as_type(b, probabilities, widened(probabilities.dtype()));
  const auto floored_log = [&](const Value& x) { return b.log(b.clip(x, 1e-12)); };
  const Value z = floored_log(p);
  return as_type(b, kind == FinalActivation::Sigmoid ? z - floored_log(1 - p) : z,
                 probabilities.dtype());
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

  if (node->is(op::HardSigmoid)) return {Sigmoid, logits_of(b, output, Sigmoid)};
  if (!selects(*node) && !mixes(*node)) return none;

  FinalActivation::Kind kind = None;
  std::vector<Value> inputs = node->inputs();
  const int sources = node->is(op::Concat) || node->is(op::Mean) ? node->input_count() : 1;
  for (int i = 0; i < sources; ++i) {
    const FinalActivation source = final_activation(b, inputs[i]);
    if (source.kind == None || (i > 0 && source.kind != kind)) return none;
    kind = source.kind;
    inputs[i] = source.logits;
  }
  if (mixes(*node)) return {kind, kind == LogSoftmax ? output : logits_of(b, output, kind)};
  const std::vector<Value> outputs = node->outputs();
  const size_t position = std::ranges::find(outputs, output) - outputs.begin();
  return {kind, copy_node(b, node_of(*node), inputs)[position]};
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
