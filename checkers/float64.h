#pragma once

#include "ir/graph.h"

namespace plait {

/// The graph with every float in float64: inputs, weights, constants and casts. An op that takes
/// no float64 keeps its types, between casts.
Graph in_float64(const Graph& graph);
/// A tensor or sequence of floats, converted; anything else as it is.
Tensor in_float64(const Tensor& tensor);

}  // namespace plait
