// Which of a restored graph's weights are trained, and by which names they go.
#pragma once

#include <string>

#include "ir/graph.h"

namespace plait {

/// The parameters that `result` depends on, in the graph's order.
Strings default_weights(const Graph& graph, ValueId result);
/// The weights that the patterns choose, in the graph's order. A glob chooses among the default
/// ones, while a name may be that of any float weight. Throws if a pattern chooses nothing.
Strings choose_weights(const Graph& graph, ValueId loss, const Strings& patterns);

/// The weight's other names: those of the parameters that it is tied to, and the file's.
Strings aliases_of(const Graph& graph, const std::string& weight);
/// Whether the name is the pattern, or matches it as a glob.
bool matches(const std::string& name, const std::string& pattern);
/// Whether the weight or one of its aliases matches.
bool is_selected(const Graph& graph, const std::string& weight, const std::string& pattern);
/// "parameter", "buffer", "constant", or empty if nothing is known.
std::string_view role_of(const Graph& graph, const std::string& weight);

}  // namespace plait
