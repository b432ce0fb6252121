// What the primitive and the composite reductions share.
#pragma once

#include "ops/math/families.h"

namespace plait {

/// The shape rule of every op with ReduceSum's signature.
void reduce_shape(ShapeContext& c);

/// The axes that such an op reduces, none of them negative. `given` is its second input.
Ints reduced_axes(const Attributes& attrs, const Ints& given, int rank);

/// Adds other reductions over the same axes as a node's, even if only a run will know them.
class Reduction {
 public:
  Reduction(Builder& b, const OpCall& call) : b_(b), attrs_(call.attrs), axes_(call.input(1)) {}

  /// The result has the shape of the node's own.
  Value apply(OpHandle op, const Value& x) const;
  /// The result keeps the reduced axes, so that it broadcasts against x.
  Value apply_keeping_axes(OpHandle op, const Value& x) const;
  /// Makes a value of the node's output shape broadcast against its input.
  Value restore_axes(const Value& y) const;

 private:
  Builder& b_;
  const Attributes& attrs_;
  Value axes_;
};

}  // namespace plait
