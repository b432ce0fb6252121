#include "runtime/cpu/simd/winograd.h"

#include "runtime/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/simd/winograd.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr float kA = kNearPoint, kB = kFarPoint;

// Along one axis. The row for a point holds the coefficients of the polynomial whose roots are all
// the other finite points.
HWY_INLINE void to_points(const Vec (&d)[6], Vec (&r)[6]) {
  const Vec aa = splat(kA * kA), bb = splat(kB * kB);
  const Vec even_a = hn::NegMulAdd(bb, d[2], d[4]), odd_a = hn::NegMulAdd(bb, d[1], d[3]);
  const Vec even_b = hn::NegMulAdd(aa, d[2], d[4]), odd_b = hn::NegMulAdd(aa, d[1], d[3]);
  r[0] = hn::NegMulAdd(aa, hn::NegMulAdd(bb, d[0], d[2]), even_a);
  r[1] = hn::MulAdd(splat(kA), odd_a, even_a);
  r[2] = hn::NegMulAdd(splat(kA), odd_a, even_a);
  r[3] = hn::MulAdd(splat(kB), odd_b, even_b);
  r[4] = hn::NegMulAdd(splat(kB), odd_b, even_b);
  r[5] = hn::NegMulAdd(aa, odd_a, hn::NegMulAdd(bb, d[3], d[5]));
}

// Along one axis: y[i] is the sum over the points p of p^i * m[p].
HWY_INLINE void from_points(const Vec (&m)[6], Vec (&y)[4]) {
  const Vec even_a = hn::Add(m[1], m[2]), odd_a = hn::Sub(m[1], m[2]);
  const Vec even_b = hn::Add(m[3], m[4]), odd_b = hn::Sub(m[3], m[4]);
  y[0] = hn::Add(m[0], hn::Add(even_a, even_b));
  y[1] = hn::MulAdd(splat(kA), odd_a, hn::Mul(splat(kB), odd_b));
  y[2] = hn::MulAdd(splat(kA * kA), even_a, hn::Mul(splat(kB * kB), even_b));
  y[3] = hn::MulAdd(splat(kA * kA * kA), odd_a, hn::MulAdd(splat(kB * kB * kB), odd_b, m[5]));
}

// A pixel's energy is the sum over its channels of gain * x^2. An output's error is about 5e-7 of
// the root of its tile's energy, and its size goes with the root of its window's. So with this
// share, the error stays below about 5e-5 of the size. In an even image, the share is a quarter.
constexpr float kLeastShareOfWindow = 1.0f / 1024;

HWY_INLINE float energy_of(const WinogradInput& t, int row, int column) {
  Vec sum = hn::Zero(kTag);
  for_each_vector(t.channels, [&](int64_t c, int64_t lanes) HWY_ATTR {
    const Vec x = load(t.pixels[6 * row + column] + c, lanes);
    sum = hn::MulAdd(hn::Mul(x, x), load(t.gains + c, lanes), sum);
  });
  return hn::ReduceSum(kTag, sum);
}

bool each_window_has(const WinogradInput& t, float least) {
  // Each window holds one of four pixels near the middle, and those settle nearly every tile.
  const int top = t.rows > 2 ? 2 : 1, bottom = t.rows > 3 ? 3 : top;
  const int left = t.columns > 2 ? 2 : 1, right = t.columns > 3 ? 3 : left;
  if (energy_of(t, top, left) >= least && energy_of(t, top, right) >= least &&
      energy_of(t, bottom, left) >= least && energy_of(t, bottom, right) >= least)
    return true;
  float windows[4][4] = {};
  for (int row = 0; row < 6; ++row) {
    for (int column = 0; column < 6; ++column) {
      const float energy = energy_of(t, row, column);
      for (int i = HWY_MAX(row - 2, 0); i <= HWY_MIN(row, 3); ++i) {
        for (int j = HWY_MAX(column - 2, 0); j <= HWY_MIN(column, 3); ++j) windows[i][j] += energy;
      }
    }
  }
  for (int i = 0; i < t.rows; ++i) {
    for (int j = 0; j < t.columns; ++j) {
      if (windows[i][j] < least) return false;
    }
  }
  return true;
}

}  // namespace

bool winograd_input(const WinogradInput& tile) {
  const WinogradInput t = tile;  // a copy, which the stores cannot alias
  Vec energies = hn::Zero(kTag);
  for_each_vector(t.channels,
                  [&](int64_t c, int64_t lanes) HWY_ATTR __attribute__((always_inline)) {
                    Vec rows[6][6], line[6], result[6];
                    const Vec gains = load(t.gains + c, lanes);
                    for (int i = 0; i < 6; ++i) {
                      Vec squares = hn::Zero(kTag);
                      PLAIT_UNROLLED
                      for (int j = 0; j < 6; ++j) {
                        line[j] = load(t.pixels[6 * i + j] + c, lanes);
                        squares = hn::MulAdd(line[j], line[j], squares);
                      }
                      energies = hn::MulAdd(squares, gains, energies);
                      to_points(line, rows[i]);
                    }
                    for (int j = 0; j < 6; ++j) {
                      PLAIT_UNROLLED
                      for (int i = 0; i < 6; ++i) line[i] = rows[i][j];
                      to_points(line, result);
                      PLAIT_UNROLLED
                      for (int i = 0; i < 6; ++i)
                        store(result[i], t.points + (6 * i + j) * t.stride + c, lanes);
                    }
                  });
  const float energy = hn::ReduceSum(kTag, energies);
  return energy < __builtin_inff() && each_window_has(tile, energy * kLeastShareOfWindow);
}

void winograd_output(const WinogradOutput& tile) {
  const WinogradOutput t = tile;  // a copy, which the stores cannot alias
  for_each_vector(t.channels,
                  [&](int64_t c, int64_t lanes) HWY_ATTR __attribute__((always_inline)) {
                    Vec columns[6][4], line[6], result[4];
                    for (int j = 0; j < 6; ++j) {
                      PLAIT_UNROLLED
                      for (int i = 0; i < 6; ++i)
                        line[i] = load(t.points + (6 * i + j) * t.stride + c, lanes);
                      from_points(line, columns[j]);
                    }
                    const Vec bias = t.bias ? load(t.bias + c, lanes) : hn::Zero(kTag);
                    for (int i = 0; i < t.rows; ++i) {
                      PLAIT_UNROLLED
                      for (int j = 0; j < 6; ++j) line[j] = columns[j][i];
                      from_points(line, result);
                      PLAIT_UNROLLED
                      for (int j = 0; j < 4; ++j) {
                        if (j >= t.columns) break;
                        const int64_t at = i * t.y_row_stride + j * t.channels + c;
                        Vec y = hn::Add(result[j], bias);
                        if (t.residual) y = hn::Add(y, load(t.residual + at, lanes));
                        store(at_most(at_least(y, splat(t.low)), splat(t.high)), t.y + at, lanes);
                      }
                    }
                  });
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {
PLAIT_DISPATCH(bool, winograd_input, (const WinogradInput& tile), (tile))
PLAIT_DISPATCH(void, winograd_output, (const WinogradOutput& tile), (tile))
}  // namespace plait::cpu::simd
#endif
