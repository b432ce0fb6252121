#pragma once

#include <string>

#include "cli/dataset.h"

namespace plait::cli {

/// Names the rows of the data that keep a batch's loss from being finite.
std::string blame_rows(const Trainer& trainer, const Dataset& data, Ints batch);

}  // namespace plait::cli
