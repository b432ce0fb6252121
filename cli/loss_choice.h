// Which loss `plait train` is to minimise, from its options, the model's outputs and the targets.
#pragma once

#include <string>

#include "cli/files.h"
#include "plait/trainer.h"

namespace plait::cli {

/// What is empty or zero is worked out.
struct LossOptions {
  /// "cross-entropy", "mse", "bce", or the name of a value of the model.
  std::string kind;
  std::string predictions, targets;
  int class_axis = 0;
};

struct ChosenLoss {
  Loss loss;
  std::string description;
};

/// Puts the targets in `arrays` under the name and in the form that the loss takes. Throws if they
/// do not suit it, or if the data fits more than one loss.
ChosenLoss choose_loss(const Model& model, Arrays& arrays, const LossOptions& options);

}  // namespace plait::cli
