#pragma once

#include "ir/graph.h"

namespace plait {

/// Moves the sizes that follow from the graph's inputs into the branches of each If that capture
/// them. A branch is bound to the shapes of what it captures and not to the values, so only then
/// does it know its own shapes before it runs. Any later rewrite would move them back out.
Graph with_sizes_in_branches(Graph graph);

}  // namespace plait
