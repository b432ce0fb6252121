// Changing what a graph's weights are: their values, and whether they are fixed.
#pragma once

#include <map>
#include <string>

#include "builder/replay.h"

namespace plait {

using TensorMap = std::map<std::string, Tensor>;

/// Copies what of the graph the replay has not bound yet, and returns the result.
Graph copy_the_rest(Replay& replay, const Graph& graph);

/// The weights, and the defaults of inputs.
TensorMap stored_tensors(const Graph& graph);

/// The graph with new tensors for some weights or defaults of inputs. Other names are ignored.
Graph with_weights(const Graph& graph, const TensorMap& tensors);

/// The graph with those weights as inputs, so that nothing is derived from their present values.
/// The input of a narrow float is float32, in which small updates are not lost.
Graph weights_as_inputs(const Graph& graph, const Strings& names);

/// The float32 matrices among the graph's weights, if a packed copy of them for each pass would
/// take more memory than it is worth.
TensorMap matrices_to_read_in_place(const Graph& graph);

}  // namespace plait
