// Making a file's weights the parameters that its author had.
#pragma once

#include <map>
#include <string>

#include "ir/graph.h"

namespace plait {

struct Restoration {
  /// Where a weight of the file lives on unchanged.
  struct Copy {
    std::string weight;
    bool is_transposed = false;
  };

  /// It computes what the file does. Its notes give the roles of its weights, and their aliases.
  Graph graph;
  /// By the file's names.
  std::map<std::string, Copy> copies;
  /// What the file has lost, and how to keep it.
  Strings warnings;
};

/// Makes weights of the parameters that exporters write as nodes. PyTorch's older one stores equal
/// ones once, as it does those of every fresh LayerNorm, and names the others with Identity nodes.
/// Some others write no initializers at all, only Constant nodes.
Graph with_nodes_as_weights(const Graph& graph);

/// By PyTorch's notes if the file has them, else by what the weights are used for. A graph that was
/// built with plait, or restored before, stays as it is. Call with_nodes_as_weights() first.
Restoration restore_parameters(const Graph& file);

}  // namespace plait
