// Conversions between floats and 8-bit numbers.
#pragma once

#include <cstdint>

namespace plait::cpu {

/// A byte stands for (byte - zero) * scale. Both are unsigned: see below.
struct Quantization {
  float scale = 1;
  uint8_t zero = 0;
};

/// Whether the scale keeps the order of numbers, and its ratio to another such one is a normal
/// float.
constexpr bool is_ordinary_scale(float scale) {
  return 0x1p-50f <= scale && scale <= 0x1p50f;
}

namespace simd {

// A signed byte is handled as the unsigned one that is 128 more: `flip` is then 0x80, and else 0.

/// y = clamp(round(x / scale) + zero, 0, 255). NaN becomes 0, signed or not.
void quantize(const float* x, float scale, uint8_t zero, uint8_t flip, uint8_t* y, int64_t count);
/// y = (x - zero) * scale.
void dequantize(const uint8_t* x, uint8_t flip, float scale, uint8_t zero, float* y, int64_t count);

struct Extremes {
  float least = 0, greatest = 0;
};
/// Of the elements and zero. NaN wins.
Extremes extremes(const float* x, int64_t count);

}  // namespace simd
}  // namespace plait::cpu
