#include "runtime/cpu/simd/quantize.h"

#include <cmath>

#include "runtime/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/simd/quantize.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd/bytes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {

void quantize(const float* x, float scale, uint8_t zero, uint8_t flip, uint8_t* y, int64_t count) {
  const Quantizer quantizer(zero, flip);
  const Vec for_nan = splat(flip - zero);
  for_each_byte_vector(count, [&]<int Vectors>(int64_t i, int64_t size) HWY_ATTR PLAIT_INLINED {
    Vec steps[Vectors];
    PLAIT_UNROLLED
    for (int v = 0; v < Vectors; ++v) {
      steps[v] = hn::Div(load(x + i + v * kLanes, lanes_of<Vectors>(v, size)), splat(scale));
      steps[v] = hn::IfThenElse(hn::IsNaN(steps[v]), for_nan, steps[v]);
    }
    store_bytes<Vectors>(quantizer(steps), y + i, size);
  });
}

void dequantize(const uint8_t* x, uint8_t flip, float scale, uint8_t zero, float* y,
                int64_t count) {
  for_each_vector(count, [=](int64_t i, int64_t lanes) HWY_ATTR {
    const Vec steps = hn::ConvertTo(kTag, load_widened(x + i, flip, lanes));
    store(hn::Mul(hn::Sub(steps, splat(zero)), splat(scale)), y + i, lanes);
  });
}

Extremes extremes(const float* x, int64_t count) {
  // Each vector of four has its own, so that none waits for the last.
  Vec least[4], greatest[4];
  PLAIT_UNROLLED
  for (int v = 0; v < 4; ++v) least[v] = greatest[v] = hn::Zero(kTag);
  auto is_nan = hn::MaskFalse(kTag);
  for_each_byte_vector(count, [&]<int Vectors>(int64_t i, int64_t size) HWY_ATTR PLAIT_INLINED {
    PLAIT_UNROLLED
    for (int v = 0; v < Vectors; ++v) {
      const Vec value = load(x + i + v * kLanes, lanes_of<Vectors>(v, size));
      least[v] = hn::Min(least[v], value);
      greatest[v] = hn::Max(greatest[v], value);
      is_nan = hn::Or(is_nan, hn::IsNaN(value));
    }
  });
  if (!hn::AllFalse(kTag, is_nan)) return {NAN, NAN};
  return {hn::ReduceMin(kTag, hn::Min(hn::Min(least[0], least[1]), hn::Min(least[2], least[3]))),
          hn::ReduceMax(
              kTag, hn::Max(hn::Max(greatest[0], greatest[1]), hn::Max(greatest[2], greatest[3])))};
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {
PLAIT_DISPATCH(void, quantize,
               (const float* x, float scale, uint8_t zero, uint8_t flip, uint8_t* y, int64_t count),
               (x, scale, zero, flip, y, count))
PLAIT_DISPATCH(void, dequantize,
               (const uint8_t* x, uint8_t flip, float scale, uint8_t zero, float* y, int64_t count),
               (x, flip, scale, zero, y, count))
PLAIT_DISPATCH(Extremes, extremes, (const float* x, int64_t count), (x, count))
}  // namespace plait::cpu::simd
#endif
