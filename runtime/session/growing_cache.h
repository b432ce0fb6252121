// Key/value caches that grow in place.
//
// A cache is stored with its growing axis first, so that a new token goes at the end of its buffer.
// The graph sees it through a Transpose, which attention reads in place.
#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"
#include "runtime/session/cache_buffers.h"

namespace plait {

/// An output that is fed back to an input.
struct Feedback {
  std::string output, input;
  /// Where the input is among the model's, and whether the model has a default for it.
  size_t position;
  bool has_default;
  Type output_type;
  /// If the output is the input with new steps along an axis: that axis. Both are then in stored
  /// form.
  std::optional<int> growing_axis = {};
};

/// Finds the outputs that are their inputs with steps added or replaced, sets their axes, and
/// returns a graph that writes those steps in place. It must run in a CacheBuffers::Use.
Graph with_growing_caches(Graph graph, std::vector<Feedback>& feedbacks,
                          const Strings& disabled_patterns);

/// Copies, into a buffer with room to grow and back.
Tensor to_stored(const Tensor& cache, int growing_axis, CacheBuffers& buffers);
Tensor from_stored(const Tensor& stored, int growing_axis);

}  // namespace plait
