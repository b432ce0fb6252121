#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace plait {

/// Checks each node between `wrt` and `of` on its own, at the inputs that it gets from these feeds,
/// and describes the last one whose gradient is wrong. Empty if there is none. The graph is as
/// finite_difference_errors() needs it.
std::string find_faulty_node(Graph graph, const NamedTensors& feeds, const std::string& of,
                             const std::vector<std::string>& wrt, double tolerance);

}  // namespace plait
