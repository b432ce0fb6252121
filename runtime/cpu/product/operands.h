// From the inputs of a MatMul or Conv node to the operands of a product.
#pragma once

#include "plait/op/kernel_context.h"
#include "plait/op/node.h"
#include "runtime/cpu/product/epilogue.h"
#include "runtime/cpu/product/weight_format.h"

namespace plait::cpu {

/// For WeightMatrix::precision.
DType precision_of(const NodeRef& node);

/// All that the node says of its constant weights but their values and sizes. The kernel needs
/// none of those inputs afterwards, so they are set in `absorbed`.
WeightMatrix absorb_weights(const NodeRef& node, std::vector<bool>& absorbed);

/// For the whole result.
Epilogue epilogue_of(const KernelContext& c, simd::MapFunction activation);

/// For Product::a_zero.
uint8_t left_zero_of(const KernelContext& c);

}  // namespace plait::cpu
