#pragma once

#include <string>
#include <vector>

#include "plait/session.h"
#include "training/lora.h"

namespace plait {

/// A model as a Trainer sees it: with its loss and adapters, and only the inputs that must be fed.
struct Objective {
  enum class Use { Step, Evaluation };
  Objective(const Graph& model, const TrainerOptions& options, Use use = Use::Step);

  Graph graph;
  /// The name of one of the graph's outputs.
  std::string loss;
  std::vector<Adapter> adapters;
  /// The weights that the options ask to train.
  Strings trainable;
  /// The inputs of a language model that it does without.
  Strings unfed;
};

SessionOptions session_options(const TrainerOptions& options);

}  // namespace plait
