// Finding out what a node gives: its outputs' facts, or the outputs themselves.
#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"
#include "ir/op.h"

namespace plait {

/// The facts of a node's outputs, from those of its inputs (null where absent). Sizes that are not
/// known are Dim::unknown(). Small outputs of known inputs get their values. Of `node`, only the
/// op, attributes, captures and number of outputs are read. Errors name the node.
std::vector<Fact> infer(const Node& node, std::span<const Fact* const> inputs);

/// The outputs' facts as far as the signature alone gives them.
std::vector<Fact> facts_from_signature(const Node& node, std::span<const Fact* const> inputs);

/// Whether a fault in a body is raised at once, or only if the body comes to run.
enum class Faults { Raise, Defer };

/// The facts of a body's outputs, given those of all its inputs, captures included.
std::vector<Fact> infer_body(const Graph& body, std::vector<Fact> inputs, Faults faults);

/// Whether evaluate() can compute the op: it has a kernel, no bodies and no randomness.
bool can_evaluate(const Op& op);
/// Runs a node's reference kernel on inputs whose values are all known, but for those of which
/// only a static shape is read. `outputs` are the facts that infer() gave.
std::vector<Tensor> evaluate(const Node& node, std::span<const Fact* const> inputs,
                             std::span<const Fact> outputs);
/// Whether evaluate() has all that it needs of the inputs.
bool inputs_are_known(const Node& node, std::span<const Fact* const> inputs);

}  // namespace plait
