#pragma once

#include <optional>

#include "plait/op/node.h"
#include "runtime/cpu/simd/map.h"

namespace plait::cpu {

/// The vector function that computes an element-wise node from its first inputs, if there is one.
std::optional<simd::MapFunction> vector_function(const NodeRef& node);

/// The pattern that gives such nodes their kernels.
constexpr const char* kVectorize = "vectorize";
/// Ops from float32 to float32, which widening.cpp adds.
constexpr const char* kRoundToFloat16 = "cpu.RoundToFloat16";
constexpr const char* kRoundToBFloat16 = "cpu.RoundToBFloat16";

}  // namespace plait::cpu
