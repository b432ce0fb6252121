#include <algorithm>

#include "runtime/cpu/simd/attention/attention.h"
#include "runtime/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/simd/attention/rotation.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

HWY_INLINE void rotate_halves(const Rotation& r, const float* x, const float* cos, const float* sin,
                              float* y) {
  const int64_t second = r.has_wide_tables ? r.pairs : 0, pairs = r.pairs;
  for_each_vector(pairs, [=](int64_t i, int64_t n) HWY_ATTR {
    const Vec real = load(x + i, n), imaginary = load(x + pairs + i, n);
    store(hn::NegMulAdd(imaginary, load(sin + i, n), hn::Mul(real, load(cos + i, n))), y + i, n);
    store(
        hn::MulAdd(real, load(sin + second + i, n), hn::Mul(imaginary, load(cos + second + i, n))),
        y + pairs + i, n);
  });
}

HWY_INLINE void rotate_neighbours(const Rotation& r, const float* x, const float* cos,
                                  const float* sin, float* y) {
  const bool is_wide = r.has_wide_tables;
  for_each_vector(2 * r.pairs, [=](int64_t i, int64_t n) HWY_ATTR {
    const auto angles = [=](const float* table) HWY_ATTR {
      if (is_wide) return load(table + i, n);
      const Vec half = load(table + i / 2, n / 2);
      return hn::InterleaveWholeLower(kTag, half, half);
    };
    const Vec value = load(x + i, n), swapped = hn::Reverse2(kTag, value);
    const Vec turned = hn::OddEven(swapped, hn::Neg(swapped));
    store(hn::MulAdd(turned, angles(sin), hn::Mul(value, angles(cos))), y + i, n);
  });
}

}  // namespace

void rotate(const Rotation& r, const float* x, const float* cos, const float* sin, float* y,
            int64_t rows) {
  for (; rows > 0; --rows, x += r.depth, y += r.depth) {
    r.interleaved ? rotate_neighbours(r, x, cos, sin, y) : rotate_halves(r, x, cos, sin, y);
    std::copy(x + 2 * r.pairs, x + r.depth, y + 2 * r.pairs);
  }
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {
PLAIT_DISPATCH(void, rotate,
               (const Rotation& rotation, const float* x, const float* cos, const float* sin,
                float* y, int64_t rows),
               (rotation, x, cos, sin, y, rows))
}  // namespace plait::cpu::simd
#endif
