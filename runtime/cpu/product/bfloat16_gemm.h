// Matrix products of float32 operands that are rounded to bfloat16 on the way. Sums stay float32.
#pragma once

#include "runtime/cpu/product/gemm.h"

namespace plait::cpu {

/// Below this depth, rounding the operands costs more than it saves.
constexpr int64_t kLeastBFloat16Depth = 16;

/// As packed_size, pack and pack_weight, in half the memory.
int64_t packed_bfloat16_size(int64_t rows, int64_t columns);
void pack_bfloat16(const MatrixView& matrix, int64_t rows, int64_t columns, float* packed);
std::shared_ptr<float> pack_bfloat16_weight(const MatrixView& matrix, int64_t rows,
                                            int64_t columns);

/// As multiply(), with packed_b from pack_bfloat16.
void multiply_bfloat16(const Gemm& gemm);

}  // namespace plait::cpu
