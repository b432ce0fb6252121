// Vector loops over matrices that belong to no one weight format.
#pragma once

#include <cstddef>
#include <cstdint>

namespace plait::cpu::simd {

/// How many columns of B make a panel: 64 with AVX-512, 16 with AVX2.
int panel_width();
/// So many floats, rounded up to a whole number of vectors.
int64_t whole_vectors(int64_t count);

/// c[j] = alpha * dot(a, b + j * b_stride), for j < columns.
void dot_products(const float* a, const float* b, int64_t b_stride, int64_t depth, int64_t columns,
                  float alpha, float* c);

/// sums[i] = the sum of the unsigned bytes of row i: `segments` runs of `length`, at these offsets.
void sum_bytes(const std::byte* const* rows, int64_t count, const int64_t* offsets,
               int64_t segments, int64_t length, int32_t* sums);

/// to[j, i] = from[i, j], for i < rows and j < columns. An element is any four bytes.
void transpose(const void* from, int64_t from_stride, void* to, int64_t to_stride, int64_t rows,
               int64_t columns);

}  // namespace plait::cpu::simd
