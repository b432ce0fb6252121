#pragma once

#include "plait/tensor.h"

namespace plait {

/// The tensor itself if nothing else holds its elements, else a copy. A run's result may share them
/// with an input or a weight, so pass it through this before writing to it.
Tensor unshared(Tensor tensor);

}  // namespace plait
