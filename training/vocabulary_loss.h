// The cross-entropy over a vocabulary, whose logits would be the largest tensor of a step.
#pragma once

#include "ir/graph.h"

namespace plait {

/// Where a cross-entropy is the only reader of the logits of a wide head that is not trained, a
/// Loop computes them for some rows at a time, and only for rows that have a label. With
/// `for_gradient`, it also finds those rows' gradients, so that the backward pass needs no logits.
Graph with_logits_in_parts(Graph graph, bool for_gradient);

}  // namespace plait
