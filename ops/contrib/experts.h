// MoE and QMoE, with the experts' products left open, so that a back end can bring its own.
#pragma once

#include <functional>

#include "ops/op_kit.h"

namespace plait {

/// One linear layer of every expert. Its shapes have been checked.
struct ExpertLayer {
  /// [experts, outputs, inputs]; with `bits`, the inputs are packed into bytes.
  Value weights;
  /// [experts, outputs, blocks], of which the zero points are packed too. They may be absent.
  Value scales, zero_points;
  int64_t bits = 0;
  Dim block_size = 0;
};

/// x is [tokens, 1 or k, inputs], and `chosen` is [tokens, k]. The result is [tokens, k, outputs].
using ExpertProduct = std::function<Value(const Value& x, const Value& chosen, const ExpertLayer&)>;

/// An ExpertProduct of standard ops.
Value multiply_by_every_expert(Builder& b, const Value& x, const Value& chosen,
                               const ExpertLayer& layer);

Value mix_experts(Builder& b, const OpCall& c, bool is_quantized, const ExpertProduct& product);

}  // namespace plait
