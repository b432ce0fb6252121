// The graphs that a Trainer runs.
#pragma once

#include <string>

#include "training/objective.h"
#include "training/updater.h"

namespace plait {

/// An int64 input of both graphs: see keyed_randomness.h.
inline const std::string kRandomKeyInput = "plait.random_key";

/// Forward pass, backward pass and update. Nothing is updated unless everything is finite, and all
/// that can fail comes before the first update.
struct StepGraph {
  /// With an exchange, the step is that of one rank, and uses its collectives.
  StepGraph(const Objective& objective, const UpdateRule& rule, const TrainerOptions& options,
            distributed::Exchange* exchange);

  /// Its outputs are the objective's; the squared norms of the loss, of the gradient of each of
  /// `trained` and of each of `statistics`; whether their sum is finite; and the new `state`.
  Graph graph;
  Strings trained;
  Strings statistics;
  /// The weights that are inputs: those two kinds, and any that no gradient turned out to reach.
  Strings changing;
  StateLayout state;
  /// Weights that are inputs though they do not change: see matrices_to_read_in_place.
  TensorMap frozen;

 private:
  Graph with_gradients(const Objective& objective, const TrainerOptions& options);
};

/// The objective in inference mode, with the weights that change as inputs.
struct EvaluationGraph {
  EvaluationGraph(const Objective& objective, const Strings& changing,
                  const TrainerOptions& options);

  Graph graph;
  /// As in StepGraph.
  TensorMap frozen;
};

}  // namespace plait
