// The layouts that cuDNN's attention and plait's own have in common.
#pragma once

#include "runtime/cuda/op_handles.h"
#include "runtime/cuda/rules.h"

namespace plait::cuda {

/// The orders in which q, k and v are read.
constexpr AttributeHandle<Ints> kOrders[] = {attr::q_order, attr::k_order, attr::v_order};
/// Between [samples, heads, tokens, depth] and the order in which projections have those.
inline const Ints kSwap = {0, 2, 1, 3};

void add_self_attention(Rules& rules, Precision precision);

}  // namespace plait::cuda
