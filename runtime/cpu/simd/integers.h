// Exact products of 8-bit numbers, and the conversions around them.
#pragma once

#include <cstdint>

#include "runtime/cpu/simd/tiles.h"

namespace plait::cpu::simd {

// These two give int32 sums, and use neither alpha, bias nor clamp.
/// A word is four uint8 in A, and four int8 in B.
void multiply_byte_panel(const PanelProduct& product);
/// A word is two int16.
void multiply_short_panel(const PanelProduct& product);

/// Without VNNI, multiply_byte_panel sums each two neighbouring products in 16 bits. It is then
/// exact only if no such pair of B sums to more than 128 in size.
bool byte_pairs_saturate();

/// Sums of one row of a product, which are to have their zero points taken out, in place.
struct IntegerRow {
  float* sums;
  int64_t count;
  /// Else they are int32.
  bool sums_are_floats;
  /// sums[j] += offsets[j] - b_zeros[j] * row_sum, as int32. b_zeros may be null.
  const int32_t* offsets;
  const int32_t* b_zeros;
  int32_t row_sum;
  /// Unless this is null, they then become floats: sums * scales + bias + residual. Either of the
  /// last two may be null.
  const float* scales;
  const float* bias;
  const float* residual;
};
void finish_integer_row(const IntegerRow& row);

// A signed byte is handled as the unsigned one that is 128 more: `flip` is then 0x80, and else 0.

int32_t sum_bytes(const uint8_t* x, uint8_t flip, int64_t count);
void flip_bytes(const uint8_t* from, uint8_t flip, uint8_t* to, int64_t count);
void widen_bytes(const uint8_t* from, uint8_t flip, int16_t* to, int64_t count);
/// y = clamp(round(x / scale) + zero, 0, 255). NaN becomes 0, signed or not.
void quantize(const float* x, float scale, float zero, uint8_t flip, uint8_t* y, int64_t count);
/// y = (x - zero) * scale.
void dequantize(const uint8_t* x, uint8_t flip, float scale, float zero, float* y, int64_t count);

struct Extremes {
  float least = 0, greatest = 0;
};
/// Of the elements and zero. NaN wins.
Extremes extremes(const float* x, int64_t count);

}  // namespace plait::cpu::simd
