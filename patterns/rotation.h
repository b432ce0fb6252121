// Rotary embedding as exporters spell it: x * cos + turned(x) * sin, where turned(x) has each pair
// of features (a, b) as (-b, a).
#pragma once

#include "patterns/rewriter.h"

namespace plait {

struct SpelledRotation {
  /// All three have the same constant, even number of features.
  Value x, cos, sin;
  /// Whether a pair is two neighbours, rather than a feature of each half.
  bool interleaved;
};

std::optional<SpelledRotation> match_rotation(const Rewriter& b, const NodeRef& add);

}  // namespace plait
