#pragma once

namespace plait {

/// Thrown by the gradient rule of a composite, to leave this node to its decomposition.
struct DifferentiateParts {};

}  // namespace plait
