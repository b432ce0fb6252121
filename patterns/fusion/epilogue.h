// What a matrix product or a convolution does to its sums while they are still at hand.
#pragma once

#include <string_view>

#include "patterns/fusion/map_program.h"
#include "patterns/op_handles.h"
#include "patterns/rewriter.h"
#include "plait/op/shape_context.h"

namespace plait {

/// The inputs of an op with an epilogue. It gives activation(product + bias + residual), where the
/// bias lies along the last axis and the residual has the result's shape.
enum ProductInput {
  Left,
  Right,
  Bias,
  Residual,
  /// Of quantised operands. Only weights in blocks have scales of their own, one for each block.
  LeftZero,
  RightZero,
  RightScale,
  /// The sums of bytes, with this, are an int32 result; or with a SumScale they are the product.
  IntegerBias,
  SumScale,
  /// With these two, the result is quantised.
  ResultScale,
  ResultZero,
  /// Bytes that are then added, as the attribute `addition` says: it lists the numbers of the CPU's
  /// Addend. The attribute `table` comes last.
  ResultAddend,
};

MapFunction activation_of(const Attributes& attrs, std::string_view name = attr::function);
/// Checks the bias and residual against the result's shape, and sets it. Also sets the type of
/// a product of bytes.
void finish_product_shape(ShapeContext& c, Dims shape);

/// These take the Adds and the activation that follow a product into its epilogue.
void add_epilogue_patterns(PatternSet& set);

}  // namespace plait
