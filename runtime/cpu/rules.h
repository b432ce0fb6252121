// What each family of the CPU back end adds to it, and what they have in common.
#pragma once

#include "patterns/fusion/fused_ops.h"
#include "patterns/fusion/target.h"
#include "plait/op/shape_context.h"
#include "runtime/backend/rules.h"
#include "runtime/cpu/op_handles.h"

namespace plait::cpu {

extern const FusionTarget kTarget;
/// The pattern that gives element-wise nodes their kernels.
constexpr const char* kVectorize = "vectorize";
/// The registered ops that it takes.
Strings vectorized_ops();

void add_matmul(Rules& rules);
void add_integer_products(Rules& rules);
void add_block_quantized_matmul(Rules& rules);
void add_block_gather(Rules& rules);
void add_projection(Rules& rules);
void add_experts(Rules& rules);
void add_block_quantized_gradient(Rules& rules);
void add_quantization(Rules& rules);
void add_convolution(Rules& rules);
void add_inverted_residual(Rules& rules);
void add_pooling(Rules& rules);
void add_attention(Rules& rules);
void add_unread_rows(Rules& rules);
void add_packed_rows(Rules& rules);
void add_elementwise(Rules& rules);
void add_row_ops(Rules& rules);
void add_batch_norm(Rules& rules);
void add_cross_entropy(Rules& rules);
void add_reductions(Rules& rules);
void add_variable_convolution(Rules& rules);
void add_lstm(Rules& rules);
void add_widening(Rules& rules);
void add_transposed_convolution(Rules& rules);
void add_transposes(Rules& rules);
void add_trees(Rules& rules);

/// An input's elements from `offset` on, or null if it is absent.
inline const float* floats_or_null(const KernelContext& c, int input, int64_t offset = 0) {
  return c.has_input(input) ? c.input(input).data<float>() + offset : nullptr;
}

}  // namespace plait::cpu
