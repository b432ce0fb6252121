// Sums with a number for each column, taken over a strip of rows.
#pragma once

#include <cstdint>

namespace plait::cpu::simd {

/// Row i of every operand is `columns` floats at i * stride.
struct Strip {
  int64_t rows, stride, columns;
};

/// sums[j] += the sum of a[i, j].
void add_column_sums(const Strip& strip, const float* a, float* sums);
/// sums[j] += the sum of (a[i, j] - a_centres[j]) * (b[i, j] - b_centres[j]).
void add_column_dots(const Strip& strip, const float* a, const float* a_centres, const float* b,
                     const float* b_centres, float* sums);

}  // namespace plait::cpu::simd
