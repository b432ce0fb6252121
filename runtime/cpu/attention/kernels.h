// The kernels of cpu.FlashAttention and its gradient, which read and write their operands through
// transposes that are never carried out.
#pragma once

#include "ops/nn/fused_attention.h"
#include "runtime/cpu/rules.h"

namespace plait::cpu {

/// The orders in which q, k and v are read, and those in which their gradients are written.
constexpr AttributeHandle<Ints> kOperandOrders[] = {attr::q_order, attr::k_order, attr::v_order};
constexpr AttributeHandle<Ints> kGradientOrders[] = {attr::dq_order, attr::dk_order,
                                                     attr::dv_order};

Ints inverse_order(const Ints& order);

void attention_kernel(KernelContext& c);
void attention_gradient_kernel(KernelContext& c);

/// cpu.PackedAttention is self-attention whose q, k, v and result have no padding, as in
/// rows/packed_rows.h. Its masks keep theirs. This input says which tokens there are.
constexpr int kNeededTokens = attention::Sink + 1;
Value add_packed_attention(Builder& b, const NodeRef& padded, std::vector<Value> inputs,
                           const Value& needed);
void packed_attention_kernel(KernelContext& c);

/// The other ops of this folder.
void add_cache_write(Rules& rules);
void add_rotation(Rules& rules);

}  // namespace plait::cpu
