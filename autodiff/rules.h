// The gradients of control flow and of containers. Those of all other ops are with the ops.
#pragma once

#include <functional>

#include "ir/op.h"
#include "plait/op/grad_context.h"

namespace plait {

/// What a rule of this folder sees.
class RuleContext : public GradContext {
 public:
  /// Calls `add_nodes`, whose first results must equal the node's outputs, and returns what it
  /// does. The finished graph computes these nodes in the node's place: see merge_expansions.h.
  virtual Results add_expansion(const std::function<Results()>& add_nodes) = 0;
};

using StructuralRule = void (*)(Builder&, RuleContext&);
/// Adds simpler nodes that compute what the node does, and returns their outputs.
using Expander = Results (*)(Builder&, const NodeRef&);

/// Each is null unless it serves the op.
StructuralRule control_flow_rule(const Op& op);
StructuralRule container_rule(const Op& op);
Expander expander_of(const Op& op);

/// Whether gradients pass through the op: by its own rule, by one of these, or through its parts.
bool has_gradient(const Op& op);
/// Whether the op says that it has none, so that its gradient counts as zero.
bool blocks_gradients(const Op& op);

/// Whether values of the type have gradients. A sequence's is a sequence; an optional's is that of
/// the value it holds.
bool is_differentiable(const Type& type);
/// The gradient of a value on which nothing depends.
Value zero_gradient_for(Builder& b, const Value& value);
Value sum_of_gradients(Builder& b, const Value& first, const Value& second);

}  // namespace plait
