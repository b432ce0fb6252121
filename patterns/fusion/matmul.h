// fused.MatMul: a matrix product that reads transposed operands in place, with an epilogue.
#pragma once

#include "ir/op.h"
#include "patterns/fusion/target.h"
#include "patterns/rewriter.h"

namespace plait {

/// alpha * a @ b, with the operands' axes in `a_order` and `b_order`. The result has the type of a,
/// unless `dtype` gives another. With `bits`, b is [columns, blocks, the bytes of a block] and
/// stands for a matrix of `depth` rows.
const Op& fused_matmul_op();

/// What a MatMul or Gemm makes of these inputs, which need not have one type. Nothing for a Gemm
/// that scales its addend.
std::optional<Value> add_fused_matmul(Builder& b, const NodeRef& node,
                                      const std::vector<Value>& inputs);

/// These turn MatMul and Gemm into it, and take in the Transposes before and the factors after.
void add_matmul_patterns(PatternSet& set, const FusionTarget& target);

}  // namespace plait
