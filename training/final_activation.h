// Looking behind the Softmax or Sigmoid that a model's output ends in.
#pragma once

#include "plait/builder.h"

namespace plait {

struct FinalActivation {
  enum Kind { None, Sigmoid, Softmax, LogSoftmax };
  Kind kind = None;
  /// Shaped like the output. For a Sigmoid, what it is applied to; for both softmaxes, the log
  /// probabilities; and for None, the output itself.
  Value logits;
};

/// Sees through the nodes that only rearrange or convert elements, and adds their like for the
/// logits. A loss on those keeps its gradient where the probabilities have rounded to 0 or 1.
/// Behind a mean, a Resize or a Clip, the logits are worked back from the probabilities.
FinalActivation final_activation(Builder& b, const Value& output);

/// The value that x only restates, as probabilities, as the best class, or in another shape or
/// type.
Value origin_of(Value x);

}  // namespace plait
