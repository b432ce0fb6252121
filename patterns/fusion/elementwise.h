// fused.Elementwise: a chain of element-wise ops as one program.
#pragma once

#include "ir/op.h"
#include "patterns/fusion/target.h"
#include "patterns/rewriter.h"

namespace plait {

const Op& fused_elementwise_op();
/// The program of such a node, or of one that can be translated.
std::optional<MapProgram> program_of(const NodeRef& node);
/// Adds a node that runs the program, on those of the inputs that it reads. `ops` are the ones that
/// it stands for, for people to read.
Value add_program(Builder& b, const MapProgram& program, const std::vector<Value>& inputs,
                  const Strings& ops);
/// The ops that a node stands for.
Strings ops_within(const NodeRef& node);

/// Whether the node can be, or become part of, a fused.Elementwise that the target runs.
bool is_fusable(const NodeRef& node, const FusionTarget& target);
/// The node that makes the value, if only `reader` reads it, and does not broadcast it.
std::optional<NodeRef> chained_producer(const Rewriter& b, const Value& link,
                                        const NodeRef& reader);

constexpr std::string_view kFuseElementwise = "fuse-elementwise";
Pattern elementwise_fusion(const FusionTarget& target);

}  // namespace plait
