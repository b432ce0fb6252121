#include "runtime/cpu/simd/rows.h"

#include <algorithm>
#include <cmath>

#include "runtime/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/simd/rows.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

// The sum of term(offset, lanes) over a row. Rounding errors stay small on long rows because
// floats add up only a block at a time, and the blocks are added in double.
template <class Term>
HWY_INLINE float sum_of(int64_t count, const Term& term) {
  constexpr int64_t kBlock = 128 * kLanes;
  double total = 0;
  for (int64_t i = 0; i < count;) {
    const int64_t end = std::min(count, i + kBlock);
    Vec even = hn::Zero(kTag), odd = even;
    for (; i + 2 * kLanes <= end; i += 2 * kLanes) {
      even = hn::Add(even, term(i, kLanes));
      odd = hn::Add(odd, term(i + kLanes, kLanes));
    }
    for (; i < end; i += kLanes) {
      const int64_t lanes = std::min(kLanes, end - i);
      even = hn::Add(even, hn::IfThenElseZero(hn::FirstN(kTag, lanes), term(i, lanes)));
    }
    total += hn::ReduceSum(kTag, hn::Add(even, odd));
  }
  return static_cast<float>(total);
}

// A NaN may be missed here, but then shows in the sum of exponentials.
HWY_INLINE Vec largest(const float* x, int64_t count) {
  const Vec lowest = splat(-INFINITY);
  Vec top = lowest;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) top = hn::Max(top, load(x + i));
  if (i < count) top = hn::Max(top, hn::LoadNOr(lowest, kTag, x + i, count - i));
  return hn::MaxOfLanes(kTag, top);
}

}  // namespace

float sum(const float* x, int64_t count) {
  return sum_of(count, [=](int64_t i, int64_t lanes) HWY_ATTR { return load(x + i, lanes); });
}

float centered_dot(const float* a, float a_centre, const float* b, float b_centre, int64_t count) {
  return sum_of(count, [=](int64_t i, int64_t lanes) HWY_ATTR {
    return hn::Mul(hn::Sub(load(a + i, lanes), splat(a_centre)),
                   hn::Sub(load(b + i, lanes), splat(b_centre)));
  });
}

void sum_columns(const float* x, int64_t stride, int64_t rows, int64_t columns, float* y) {
  // Halving the rows keeps the rounding error logarithmic in their number.
  constexpr int64_t kDirectRows = 16, kStrip = 256;
  if (rows <= kDirectRows) {
    for_each_vector(columns, [=](int64_t j, int64_t lanes) HWY_ATTR {
      Vec total = hn::Zero(kTag);
      for (int64_t i = 0; i < rows; ++i) total = hn::Add(total, load(x + i * stride + j, lanes));
      store(total, y + j, lanes);
    });
    return;
  }
  float lower[kStrip];
  for (int64_t left = 0; left < columns; left += kStrip) {
    const int64_t width = std::min(kStrip, columns - left), half = rows / 2;
    sum_columns(x + left, stride, half, width, y + left);
    sum_columns(x + half * stride + left, stride, rows - half, width, lower);
    for_each_vector(width, [&](int64_t j, int64_t lanes) HWY_ATTR {
      store(hn::Add(load(y + left + j, lanes), load(lower + j, lanes)), y + left + j, lanes);
    });
  }
}

void normalize(const float* x, float centre, float factor, const float* scale, const float* bias,
               float* y, int64_t count) {
  for_each_vector(count, [=](int64_t i, int64_t lanes) HWY_ATTR {
    Vec value = hn::Mul(hn::Sub(load(x + i, lanes), splat(centre)), splat(factor));
    if (scale) value = hn::Mul(value, load(scale + i, lanes));
    if (bias) value = hn::Add(value, load(bias + i, lanes));
    store(value, y + i, lanes);
  });
}

void combine(const float* a, float a_factor, const float* b, float centre, float b_factor,
             float shift, float* y, int64_t count) {
  for_each_vector(count, [=](int64_t i, int64_t lanes) HWY_ATTR {
    const Vec rest =
        hn::MulAdd(hn::Sub(load(b + i, lanes), splat(centre)), splat(b_factor), splat(shift));
    store(hn::MulAdd(load(a + i, lanes), splat(a_factor), rest), y + i, lanes);
  });
}

void softmax(const float* x, float* y, int64_t count) {
  const Vec top = largest(x, count);
  const float total = sum_of(count, [=](int64_t i, int64_t lanes) HWY_ATTR {
    const Vec e = exp_nonpositive(hn::Sub(load(x + i, lanes), top));
    store(e, y + i, lanes);
    return e;
  });
  normalize(y, 0, 1 / total, nullptr, nullptr, y, count);
}

void log_softmax(const float* x, float* y, int64_t count) {
  const Vec top = largest(x, count);
  const Vec log_total = splat(std::log(sum_of(count, [=](int64_t i, int64_t lanes) HWY_ATTR {
    return exp_nonpositive(hn::Sub(load(x + i, lanes), top));
  })));
  for_each_vector(count, [=](int64_t i, int64_t lanes) HWY_ATTR {
    store(hn::Sub(hn::Sub(load(x + i, lanes), top), log_total), y + i, lanes);
  });
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {
PLAIT_DISPATCH(void, combine,
               (const float* a, float a_factor, const float* b, float centre, float b_factor,
                float shift, float* y, int64_t count),
               (a, a_factor, b, centre, b_factor, shift, y, count))
PLAIT_DISPATCH(float, sum, (const float* x, int64_t count), (x, count))
PLAIT_DISPATCH(float, centered_dot,
               (const float* a, float a_centre, const float* b, float b_centre, int64_t count),
               (a, a_centre, b, b_centre, count))
PLAIT_DISPATCH(void, sum_columns,
               (const float* x, int64_t stride, int64_t rows, int64_t columns, float* y),
               (x, stride, rows, columns, y))
PLAIT_DISPATCH(void, softmax, (const float* x, float* y, int64_t count), (x, y, count))
PLAIT_DISPATCH(void, log_softmax, (const float* x, float* y, int64_t count), (x, y, count))
PLAIT_DISPATCH(void, normalize,
               (const float* x, float centre, float factor, const float* scale, const float* bias,
                float* y, int64_t count),
               (x, centre, factor, scale, bias, y, count))
}  // namespace plait::cpu::simd
#endif
