#pragma once

#include <string>

#include "formats/picture/diagram.h"

namespace plait::picture {

/// A whole SVG document. It has no script, style sheet or identifier, so it may be set in a page.
std::string draw(const Graph& graph, const Timings& timings = {});

}  // namespace plait::picture
