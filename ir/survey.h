// Looking over a graph and its bodies.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace plait {

/// An op whose name starts so only has a shape rule to run. Its nodes are live, though nothing
/// reads them, until the sizes are known and the output therefore is.
constexpr std::string_view kCheckPrefix = "check.";
bool is_check(const Node& node);

/// Null unless the attribute is a graph.
const Graph* body_in(const Attribute& attribute);
/// The graphs that the node holds as attributes.
std::vector<const Graph*> bodies_of(const Node& node);
/// How many nodes of each op there are, in bodies too.
std::map<std::string, int> count_ops(const Graph& graph);

}  // namespace plait
