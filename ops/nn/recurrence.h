#pragma once

#include "plait/op/dims.h"

namespace plait {

/// Throws unless each of a recurrent op's sequence_lens may be from 0 to the number of steps.
void require_lengths(const Ints& lengths, const Dim& steps);

}  // namespace plait
