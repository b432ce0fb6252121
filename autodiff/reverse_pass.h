// Reverse-mode differentiation of a graph under construction.
#pragma once

#include <map>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "autodiff/merge_expansions.h"
#include "autodiff/rules.h"

namespace plait {

/// What becomes of a node whose gradient needs a rank or a value that is known only at run time.
enum class Unknowns {
  /// It gets a VectorJacobianProduct node, which differentiates it then.
  Defer,
  /// NotYetKnown is thrown.
  Throw
};

/// Appends to a graph the nodes that compute gradients: seed() the results, run(), and then ask for
/// each gradient(). Only the nodes between `wrt` and a seed cost anything.
class ReversePass {
 public:
  /// The forward pass is the builder's nodes from `first_node` on.
  ReversePass(Builder b, const std::vector<Value>& wrt, int first_node = 0);

  /// Adds to the gradient of a value, unless it does not depend on `wrt`.
  void seed(const Value& value, const Value& gradient);
  void run(Unknowns unknowns = Unknowns::Defer);
  /// An empty Value if no gradient has reached it.
  Value gradient(const Value& value);
  Value gradient_or_zeros(const Value& value);

  /// For merge_expansions(), once the graph is finished.
  const std::vector<Expansion>& expansions() const { return expansions_; }

 private:
  class Step;

  void mark_active(int begin, int end);
  void sweep(int begin, int end, Unknowns unknowns);
  void join_overwriting_slices(ValueId value, Unknowns unknowns);
  void differentiate(const NodeRef& node, Unknowns unknowns);
  void apply_rule(const NodeRef& node);
  Results add_expansion(const NodeRef& node, const std::function<Results()>& add_nodes);

  Builder b_;
  Scope& scope_;
  int first_node_;
  int end_node_;
  /// The values that depend differentiably on `wrt`.
  std::unordered_set<ValueId> active_;
  /// The sum of the contributions so far.
  std::unordered_map<ValueId, Value> gradients_;
  /// For a value, the slices of it whose gradients overwrite each other, last first.
  std::map<ValueId, std::vector<NodeRef>> overwriting_slices_;
  std::vector<Expansion> expansions_;
};

}  // namespace plait
