// The loop of `plait train`: epochs, validation, progress and checkpoints.
#pragma once

#include "cli/batch_order.h"
#include "plait/trainer.h"

namespace plait::cli {

/// Trains from the trainer's present step to the end of the last epoch, and returns true; or until
/// Ctrl-C, and returns false. Whatever happens, the steps that were taken are in the checkpoint.
bool run_training(Trainer& trainer, const Dataset& data, const BatchOrder& order,
                  const EpochOptions& options, const Ranks& ranks);

}  // namespace plait::cli
