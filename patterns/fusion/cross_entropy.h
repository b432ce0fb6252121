// The gradient of a cross entropy, which a back end computes without the one-hot matrix.
#pragma once

#include "patterns/rewriter.h"

namespace plait {

/// The labels and the slopes have the shape of the first, but for a last axis of 1.
using CrossEntropyGradient = Value (*)(Builder& b, const Value& log_probabilities,
                                       const Value& labels, const Value& slopes);

/// LogSoftmaxGrad(ScatterElements(zeros, labels, slopes), y), both along the last axis, becomes
/// what `add` makes: slopes * (one_hot(labels) - exp(y)).
Pattern cross_entropy_fusion(CrossEntropyGradient add);

}  // namespace plait
