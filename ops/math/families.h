// The families of ops in this folder, and what several of them share.
#pragma once

#include "ops/op_kit.h"
#include "ops/tensor/graph_pieces.h"
#include "ops/tensor/indices.h"

namespace plait {

void register_arithmetic_ops(OpRegistry& r);
void register_bit_ops(OpRegistry& r);
void register_cast_ops(OpRegistry& r);
void register_composite_reduction_ops(OpRegistry& r);
void register_determinant_ops(OpRegistry& r);
void register_distribution_ops(OpRegistry& r);
void register_einsum_op(OpRegistry& r);
void register_extremum_ops(OpRegistry& r);
void register_function_ops(OpRegistry& r);
void register_logic_ops(OpRegistry& r);
void register_matmul_ops(OpRegistry& r);
void register_reduction_ops(OpRegistry& r);
void register_scan_ops(OpRegistry& r);
void register_spectrum_ops(OpRegistry& r);
void register_window_ops(OpRegistry& r);

inline constexpr const char* kResultIsNotFloat = "its result is not a float";

/// The size that an input of one element holds, as far as it is known.
inline Dim single_size(const ShapeContext& c, int input, std::string_view name) {
  require_one_element(c, input, name);
  const std::optional<Dims> elements = c.input(input).symbolic_elements();
  const Dim size = elements ? elements->front() : Dim::unknown();
  require(!provably_le(size, -1), "{} must not be negative, got {}", name, size);
  return size;
}

}  // namespace plait
