#pragma once

#include "plait/op/node.h"

namespace plait::cuda {

/// A float32 value in bfloat16: what it was cast from, or else rounded. An empty one stays so.
Value narrowed(Builder& b, const Value& x);

}  // namespace plait::cuda
