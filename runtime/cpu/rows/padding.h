// Runs the layers of a padded batch on its real tokens alone, where no output can tell.
#pragma once

#include <string_view>

#include "ir/graph.h"

namespace plait::cpu {

/// The name under which it is switched off, like a pattern.
constexpr std::string_view kSkipPadding = "skip-padding";

/// Takes a graph whose products and attention are fused, and whose element-wise ops are not yet.
Graph skip_padding(Graph graph);

}  // namespace plait::cpu
