#pragma once

#include "runtime/cpu/product/product.h"

namespace plait::cpu {

/// The weights of one direction of a recurrent layer, on its input or on its state.
class GateWeights {
 public:
  /// `w` is float32 [directions, columns, depth], of which these columns are taken.
  GateWeights(const Tensor& w, int64_t direction, Range columns);
  /// `w` is bytes [directions, depth, columns], with a scale and a zero point for each direction or
  /// for each of its columns. The rows that meet them are quantised as DynamicQuantizeLinear does.
  GateWeights(const Tensor& w, int64_t direction, const Tensor& scales, const Tensor& zero_points);

  /// The epilogue of a @ the weights. Rows that are to be quantised must be contiguous.
  /// Going `backwards` through the weights in every other step starts with those that are still in
  /// the cache. In one order, weights that are a little too large for it would all be read anew.
  void multiply(MatrixView a, int64_t rows, Epilogue epilogue, bool backwards = false) const;

 private:
  int64_t depth_, columns_;
  PackedWeights packed_;
  /// Empty for floats.
  Tensor scales_;
};

}  // namespace plait::cpu
