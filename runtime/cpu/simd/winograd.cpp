#include "runtime/cpu/simd/winograd.h"

#include <initializer_list>
#include <utility>

#include "runtime/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/simd/winograd.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd/transposes-inl.h"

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

HWY_INLINE void from_points_transposed(const Vec (&y)[4], Vec (&m)[6]) {
  m[0] = y[0];
  m[5] = y[3];
  PLAIT_UNROLLED
  for (const int i : {1, 3}) {
    const float p = i == 1 ? kA : kB;
    const Vec even = hn::MulAdd(splat(p * p), y[2], y[0]),
              odd = hn::MulAdd(splat(p * p), y[3], y[1]);
    m[i] = hn::MulAdd(splat(p), odd, even);
    m[i + 1] = hn::NegMulAdd(splat(p), odd, even);
  }
}

// Along one axis, a filter is a polynomial, and tap t its coefficient of p^t. The value at each
// point p is divided by the product of p's distances to the other finite points.
constexpr float kAtZero = 1 / (kA * kA * kB * kB);
constexpr float kAtA = 1 / (2 * kA * kA * (kA * kA - kB * kB));
constexpr float kAtB = 1 / (2 * kB * kB * (kB * kB - kA * kA));

HWY_INLINE void evaluate(Vec g0, Vec g1, Vec g2, Vec (&r)[6]) {
  r[0] = hn::Mul(splat(kAtZero), g0);
  r[5] = g2;  // at infinity, only the highest coefficient counts
  PLAIT_UNROLLED
  for (const int i : {1, 3}) {
    const float p = i == 1 ? kA : kB, share = i == 1 ? kAtA : kAtB;
    const Vec even = hn::Mul(splat(share), hn::MulAdd(splat(p * p), g2, g0));
    r[i] = hn::MulAdd(splat(share * p), g1, even);
    r[i + 1] = hn::NegMulAdd(splat(share * p), g1, even);
  }
}

HWY_INLINE void evaluate_transposed(const Vec (&r)[6], Vec* g) {
  const Vec even_a = hn::Mul(splat(kAtA), hn::Add(r[1], r[2])), odd_a = hn::Sub(r[1], r[2]);
  const Vec even_b = hn::Mul(splat(kAtB), hn::Add(r[3], r[4])), odd_b = hn::Sub(r[3], r[4]);
  g[0] = hn::MulAdd(splat(kAtZero), r[0], hn::Add(even_a, even_b));
  g[1] = hn::MulAdd(splat(kAtA * kA), odd_a, hn::Mul(splat(kAtB * kB), odd_b));
  g[2] = hn::MulAdd(splat(kA * kA), even_a, hn::MulAdd(splat(kB * kB), even_b, r[5]));
}

constexpr int kTaps = 9;

// Each lane is a pair of channels.
HWY_INLINE void load_taps(const float* p, int64_t stride, int64_t lanes, Vec (&g)[kTaps]) {
  float whole[kLanes * kTaps];
  if (lanes < kLanes) {
    for (int64_t i = 0; i < kLanes * kTaps; ++i)
      whole[i] = i / kTaps < lanes ? p[i / kTaps * stride + i % kTaps] : 0;
    p = whole;
    stride = kTaps;
  }
  load_columns(p + 5, stride, g + 5);
  load_columns(p + 4, stride, g + 4);
  load_columns(p, stride, g);
}

HWY_INLINE void store_taps(const Vec (&g)[kTaps], float* p, int64_t stride, int64_t lanes) {
  float whole[kLanes * kTaps];
  PLAIT_UNROLLED
  for (const int first : {0, 4, 5})
    store_columns(g + first, (lanes < kLanes ? whole : p) + first, lanes < kLanes ? kTaps : stride);
  for (int64_t i = 0; lanes < kLanes && i < lanes * kTaps; ++i)
    p[i / kTaps * stride + i % kTaps] = whole[i];
}

// Calls body(offset of the taps, offset in a point, row, lanes), in the order of the taps' memory.
template <class Body>
HWY_INLINE void for_each_pair_vector(const WinogradTaps& t, const Body& body) {
  const int64_t vectors = (t.columns + kLanes - 1) / kLanes;
  const bool by_rows = t.row_stride > t.column_stride;
  for (int64_t outer = 0; outer < (by_rows ? t.depth : vectors); ++outer) {
    for (int64_t inner = 0; inner < (by_rows ? vectors : t.depth); ++inner) {
      const int64_t row = by_rows ? outer : inner, column = (by_rows ? inner : outer) * kLanes;
      body(row * t.row_stride + column * t.column_stride, row * t.width + column, row,
           HWY_MIN(kLanes, t.columns - column));
    }
  }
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
                        if (j >= 2) __builtin_prefetch(t.pixels[6 * i + j] + c + t.next_tile, 0, 2);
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
                        const int64_t at = i * t.y_row_stride + j * t.y_pixel_stride + c;
                        Vec y = hn::Add(result[j], bias);
                        if (t.residual) y = hn::Add(y, load(t.residual + at, lanes));
                        store(at_most(at_least(y, splat(t.low)), splat(t.high)), t.y + at, lanes);
                      }
                    }
                  });
}

void winograd_weights(const WinogradTaps& layout, const float* taps, bool flipped, float* points,
                      float* gains) {
  const WinogradTaps t = layout;
  for_each_pair_vector(t, [&](int64_t from, int64_t to, int64_t row, int64_t lanes) HWY_ATTR {
    Vec g[kTaps], rows[3][6], result[6], squares = hn::Zero(kTag);
    load_taps(taps + from, t.column_stride, lanes, g);
    if (flipped) {
      PLAIT_UNROLLED
      for (int i = 0; i < kTaps / 2; ++i) std::swap(g[i], g[kTaps - 1 - i]);
    }
    PLAIT_UNROLLED
    for (int i = 0; i < 3; ++i) {
      PLAIT_UNROLLED
      for (int j = 0; j < 3; ++j) squares = hn::MulAdd(g[3 * i + j], g[3 * i + j], squares);
      evaluate(g[3 * i], g[3 * i + 1], g[3 * i + 2], rows[i]);
    }
    gains[row] += hn::ReduceSum(kTag, squares);
    PLAIT_UNROLLED
    for (int j = 0; j < 6; ++j) {
      evaluate(rows[0][j], rows[1][j], rows[2][j], result);
      PLAIT_UNROLLED
      for (int i = 0; i < 6; ++i) store(result[i], points + (6 * i + j) * t.point_stride + to);
    }
  });
}

void winograd_output_gradient(const WinogradOutput& tile, float* points) {
  const WinogradOutput t = tile;
  for_each_vector(
      t.channels, [&](int64_t c, int64_t lanes) HWY_ATTR __attribute__((always_inline)) {
        Vec rows[4][6], line[4], result[6];
        for (int i = 0; i < 4; ++i) {
          PLAIT_UNROLLED
          for (int j = 0; j < 4; ++j) {
            __builtin_prefetch(t.y + i * t.y_row_stride + (j + 4) * t.y_pixel_stride + c, 0, 2);
            line[j] = i < t.rows && j < t.columns
                          ? load(t.y + i * t.y_row_stride + j * t.y_pixel_stride + c, lanes)
                          : hn::Zero(kTag);
          }
          from_points_transposed(line, rows[i]);
        }
        for (int j = 0; j < 6; ++j) {
          PLAIT_UNROLLED
          for (int i = 0; i < 4; ++i) line[i] = rows[i][j];
          from_points_transposed(line, result);
          PLAIT_UNROLLED
          for (int i = 0; i < 6; ++i) store(result[i], points + (6 * i + j) * t.stride + c, lanes);
        }
      });
}

bool winograd_weight_gradient(const WinogradTaps& layout, const float* points, float* taps) {
  const WinogradTaps t = layout;
  Vec total = hn::Zero(kTag);
  for_each_pair_vector(t, [&](int64_t to, int64_t from, int64_t, int64_t lanes) HWY_ATTR {
    Vec columns[6][3], line[6], g[kTaps];
    PLAIT_UNROLLED
    for (int j = 0; j < 6; ++j) {
      PLAIT_UNROLLED
      for (int i = 0; i < 6; ++i)
        line[i] = load(points + (6 * i + j) * t.point_stride + from, lanes);
      evaluate_transposed(line, columns[j]);
    }
    PLAIT_UNROLLED
    for (int i = 0; i < 3; ++i) {
      PLAIT_UNROLLED
      for (int j = 0; j < 6; ++j) line[j] = columns[j][i];
      evaluate_transposed(line, g + 3 * i);
      total = hn::Add(total, hn::Add(g[3 * i], g[3 * i + 2]));
    }
    store_taps(g, taps + to, t.column_stride, lanes);
  });
  return hn::AllTrue(kTag, hn::IsFinite(total));
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {
PLAIT_DISPATCH(bool, winograd_input, (const WinogradInput& tile), (tile))
PLAIT_DISPATCH(void, winograd_output, (const WinogradOutput& tile), (tile))
PLAIT_DISPATCH(void, winograd_weights,
               (const WinogradTaps& layout, const float* taps, bool flipped, float* points,
                float* gains),
               (layout, taps, flipped, points, gains))
PLAIT_DISPATCH(void, winograd_output_gradient, (const WinogradOutput& tile, float* points),
               (tile, points))
PLAIT_DISPATCH(bool, winograd_weight_gradient,
               (const WinogradTaps& layout, const float* points, float* taps),
               (layout, points, taps))
}  // namespace plait::cpu::simd
#endif
