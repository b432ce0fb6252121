// Loops over 8-bit numbers that need no floats. For `flip`, see quantize.h.
#pragma once

#include <cstdint>

#include "runtime/cpu/simd/windows.h"

namespace plait::cpu::simd {

/// y = table[x], for rows that are `stride` apart in both. y may be x.
void look_up(const uint8_t* table, const uint8_t* x, uint8_t* y, int64_t rows, int64_t stride,
             int64_t columns);

/// sums[j] = the sum of the unsigned x[i * stride + j] over the rows i.
void sum_byte_columns(const uint8_t* x, uint8_t flip, int64_t stride, int64_t rows, int64_t columns,
                      int32_t* sums);
/// sums[i] = the same over the columns j.
void sum_byte_rows(const uint8_t* x, uint8_t flip, int64_t stride, int64_t rows, int64_t columns,
                   int32_t* sums);

/// As max_pool, on the image x in place of the run's own.
void max_pool_bytes(const WindowRun& run, const uint8_t* x, uint8_t flip, uint8_t* y);

/// to[j, i] = from[i, j], for i < rows and j < columns.
void transpose_bytes(const uint8_t* from, int64_t from_stride, uint8_t* to, int64_t to_stride,
                     int64_t rows, int64_t columns);

}  // namespace plait::cpu::simd
