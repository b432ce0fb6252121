// Telling buffers and folded constants from parameters in a file that does not say which is which.
#pragma once

#include <set>

#include "ir/graph.h"

namespace plait {

/// The float weights that are evidently not learned, by their names, their values and their uses.
/// Empty if that would be all of them.
std::set<ValueId> constants_by_role(const Graph& graph);

}  // namespace plait
