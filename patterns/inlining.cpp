// Rewrites that replace a node by what it stands for: a body, or its own input.
#include "builder/replay.h"
#include "patterns/groups.h"
#include "patterns/matching.h"

namespace plait {
namespace {

// A body whose shapes do not fit stays where it is, and fails only if it comes to run.
Replacement inline_body(Builder& b, const Graph& body, std::vector<Value> inputs) {
  try {
    return inline_graph(b, body, std::move(inputs));
  } catch (const Error&) {
    return std::nullopt;
  }
}

Replacement inline_call(Rewriter& b, const NodeRef& call) {
  return inline_body(b, call.attrs()[attr::callee], call.inputs());
}

Replacement inline_known_branch(Rewriter& b, const NodeRef& node) {
  const auto condition = known_scalar(node.input(0));
  if (!condition) return std::nullopt;
  std::vector<Value> captures = node.inputs();
  captures.erase(captures.begin());
  const Graph& branch =
      body_of(node.attrs(), *condition != 0 ? attr::then_branch : attr::else_branch);
  return inline_body(b, branch, std::move(captures));
}

Replacement remove_identity(Rewriter&, const NodeRef& node) {
  return node.input(0);
}

// Outside training, Dropout keeps every element.
Replacement remove_dropout(Rewriter& b, const NodeRef& node) {
  const Value x = node.input(0);
  const Value training = node.input(2);
  if (training && known_scalar(training) != 0) return std::nullopt;
  if (node.outputs().size() == 1) return x;
  return Results{x, b.expand(Tensor::scalar(true), b.shape(x))};
}

}  // namespace

void add_inlining_patterns(PatternSet& set) {
  set.push_back({"inline-calls", {op::Call}, inline_call});
  set.push_back({"inline-known-branches", {op::If}, inline_known_branch});
  set.push_back({"remove-identities", {op::Identity}, remove_identity});
  set.push_back({"remove-dropout", {op::Dropout}, remove_dropout});
}

}  // namespace plait
