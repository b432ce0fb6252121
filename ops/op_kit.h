// What a file of built-in ops needs: the public API, and a few of the insides.
#pragma once

#include "ir/axes.h"
#include "ir/convert.h"
#include "ir/dims.h"
#include "ir/kernel_context.h"
#include "ir/op.h"
#include "ir/shape_context.h"
#include "plait/op.h"

namespace plait {

/// x as float32 if it is a narrower float, so that a formula rounds only once. Otherwise, and if it
/// is absent, x itself.
inline Value widen(Builder& b, const Value& x) {
  return x && is_float(x.dtype()) ? as_type(b, x, widened(x.dtype())) : x;
}

}  // namespace plait
