#pragma once

#include <string>

#include "ir/graph.h"

namespace plait::picture {

/// The graph in Graphviz's language. Edges show types, and a body is a cluster beside its node.
std::string to_dot(const Graph& graph);

}  // namespace plait::picture
