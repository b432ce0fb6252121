#pragma once

#include "ir/graph.h"

namespace plait {

/// A composite's shape rule cannot refuse sizes that are symbols, and by the time that they are
/// numbers, rewrites have replaced the composite. So this adds a check before each such node, which
/// runs the rule when the graph is bound to real sizes. It adds no step to a run.
Graph with_shape_checks(Graph graph);

}  // namespace plait
