// The checkpoint of `plait train`: what it notes of the run, and what happens to an earlier one.
#pragma once

#include <map>
#include <string>

#include "cli/batch_order.h"

namespace plait::cli {

using Notes = std::map<std::string, std::string>;

/// All that decides which examples each step gets, for the checkpoint's metadata.
Notes notes_on_run(const Dataset& data, const BatchOrder& order, const EpochOptions& options);

/// Throws unless the run that wrote the checkpoint had the batches and the split of this one.
void require_same_run(const Dataset& data, const BatchOrder& order, const EpochOptions& options);

/// Gives the file, if there is one, the first free name such as "run.1.safetensors", and returns
/// it.
std::string set_aside(const std::string& path);

}  // namespace plait::cli
