// A node without a gradient rule is differentiated through an expansion: simpler nodes, added
// during the backward pass, that compute the same outputs. Only one of the two should run.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace plait {

struct Expansion {
  /// The node that it doubles, which may be part of an earlier expansion.
  int node;
  /// Its own nodes are those in [begin, end).
  int begin;
  int end;
  /// A value for each output of the node.
  std::vector<ValueId> outputs;
};

/// The graph without doubled work or dead nodes. An expansion whose inner values the backward pass
/// needs takes its node's place; any other gives way to the node, which may have a fused kernel.
Graph merge_expansions(const Graph& graph, const std::vector<Expansion>& expansions);

}  // namespace plait
