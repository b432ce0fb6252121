// What ops do differently in a Trainer: the modes of BatchNormalization and the dropouts, and the
// loss of a batch whose labels are all ignored.
#pragma once

#include "ir/graph.h"

namespace plait {

enum class Mode { AsWritten, Training, Inference };

struct GraphInMode {
  /// Its last outputs are the new values of `statistics`.
  Graph graph;
  /// The weights that hold the running statistics of nodes in training mode.
  Strings statistics;
};

/// Throws if a body holds statistics that would have to be updated.
GraphInMode in_mode(const Graph& graph, Mode mode);

}  // namespace plait
