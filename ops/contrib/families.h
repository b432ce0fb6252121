// The ops of ONNX Runtime's com.microsoft domain that optimised and quantised models hold. All are
// composites, written on the standard ops that have fast kernels.
#pragma once

#include "ir/op.h"

namespace plait {

void register_contrib_aliases(OpRegistry& r);
void register_contrib_attention(OpRegistry& r);
void register_contrib_block_quantized(OpRegistry& r);
void register_contrib_experts(OpRegistry& r);
void register_contrib_crops(OpRegistry& r);
void register_contrib_distances(OpRegistry& r);
void register_contrib_fused(OpRegistry& r);
void register_contrib_grouped_attention(OpRegistry& r);
void register_contrib_normalization(OpRegistry& r);
void register_contrib_quantized(OpRegistry& r);

}  // namespace plait
