#include "runtime/cpu/simd/quantize.h"

#include <cmath>

#include "runtime/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/simd/quantize.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

/// A byte for each float of a vector.
constexpr hn::Rebind<uint8_t, Tag> kFewBytesTag;

HWY_INLINE auto load_bytes(const uint8_t* p, uint8_t flip, int64_t lanes) {
  return hn::Xor(load(p, lanes), hn::Set(kFewBytesTag, flip));
}

}  // namespace

void quantize(const float* x, float scale, float zero, uint8_t flip, uint8_t* y, int64_t count) {
  for_each_vector(count, [&](int64_t i, int64_t lanes) HWY_ATTR {
    const Vec steps = hn::Add(hn::Round(hn::Div(load(x + i, lanes), splat(scale))), splat(zero));
    const Vec clamped = at_most(at_least(steps, hn::Zero(kTag)), splat(255));
    const Vec inside = hn::IfThenElse(hn::IsNaN(steps), splat(flip), clamped);
    const auto bytes = hn::DemoteTo(kFewBytesTag, hn::ConvertInRangeTo(kIntTag, inside));
    store(hn::Xor(bytes, hn::Set(kFewBytesTag, flip)), y + i, lanes);
  });
}

void dequantize(const uint8_t* x, uint8_t flip, float scale, float zero, float* y, int64_t count) {
  for_each_vector(count, [&](int64_t i, int64_t lanes) HWY_ATTR {
    const Vec steps = hn::ConvertTo(kTag, hn::PromoteTo(kIntTag, load_bytes(x + i, flip, lanes)));
    store(hn::Mul(hn::Sub(steps, splat(zero)), splat(scale)), y + i, lanes);
  });
}

Extremes extremes(const float* x, int64_t count) {
  Vec least = hn::Zero(kTag), greatest = least;
  auto is_nan = hn::MaskFalse(kTag);
  for_each_vector(count, [&](int64_t i, int64_t lanes) HWY_ATTR {
    const Vec value = load(x + i, lanes);
    least = hn::Min(least, value);
    greatest = hn::Max(greatest, value);
    is_nan = hn::Or(is_nan, hn::IsNaN(value));
  });
  if (!hn::AllFalse(kTag, is_nan)) return {NAN, NAN};
  return {hn::ReduceMin(kTag, least), hn::ReduceMax(kTag, greatest)};
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {
PLAIT_DISPATCH(void, quantize,
               (const float* x, float scale, float zero, uint8_t flip, uint8_t* y, int64_t count),
               (x, scale, zero, flip, y, count))
PLAIT_DISPATCH(void, dequantize,
               (const uint8_t* x, uint8_t flip, float scale, float zero, float* y, int64_t count),
               (x, flip, scale, zero, y, count))
PLAIT_DISPATCH(Extremes, extremes, (const float* x, int64_t count), (x, count))
}  // namespace plait::cpu::simd
#endif
