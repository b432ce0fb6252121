#include "runtime/cpu/simd/windows.h"

#include <cmath>

#include "runtime/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/simd/windows.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

// Several pixels at once, so that they share each weight and hide one another's latency.
template <int Pixels, class Fold>
HWY_INLINE void fold_pixels(const WindowRun& run, int64_t first, const Fold& fold, float* y) {
  const float* x = run.x + first * run.pixel_step;
  y += first * run.channels;
  const int64_t step = run.pixel_step, channels = run.channels, taps = run.taps;
  const int64_t* tap_offsets = run.tap_offsets;
  const int64_t* weight_offsets = run.weight_offsets;
  for_each_vector(channels, [=](int64_t c, int64_t lanes) HWY_ATTR __attribute__((always_inline)) {
    Vec totals[Pixels];
    const Vec start = fold.start(c, lanes);
    PLAIT_UNROLLED
    for (int p = 0; p < Pixels; ++p) totals[p] = start;
    for (int64_t t = 0; t < taps; ++t) {
      const Vec weight = fold.weight(weight_offsets[t] + c, lanes);
      const float* tap = x + tap_offsets[t] + c;
      PLAIT_UNROLLED
      for (int p = 0; p < Pixels; ++p) {
        totals[p] = fold.add(totals[p], load(tap + p * step, lanes), weight);
      }
    }
    PLAIT_UNROLLED
    for (int p = 0; p < Pixels; ++p) store(fold.finish(totals[p]), y + p * channels + c, lanes);
  });
}

template <class Fold>
HWY_INLINE void fold_run(const WindowRun& run, const Fold& fold, float* y) {
  int64_t p = 0;
  for (; p + 6 <= run.pixels; p += 6) fold_pixels<6>(run, p, fold, y);
  for (; p + 2 <= run.pixels; p += 2) fold_pixels<2>(run, p, fold, y);
  if (p < run.pixels) fold_pixels<1>(run, p, fold, y);
}

struct WeightedSum {
  const float* weights;
  const float* bias;
  float low, high;

  HWY_INLINE Vec start(int64_t c, int64_t lanes) const {
    return bias ? load(bias + c, lanes) : hn::Zero(kTag);
  }
  HWY_INLINE Vec weight(int64_t offset, int64_t lanes) const {
    return load(weights + offset, lanes);
  }
  HWY_INLINE Vec add(Vec total, Vec x, Vec w) const { return hn::MulAdd(x, w, total); }
  HWY_INLINE Vec finish(Vec total) const {
    return at_most(at_least(total, splat(low)), splat(high));
  }
};

struct Maximum {
  HWY_INLINE Vec start(int64_t, int64_t) const { return splat(-INFINITY); }
  HWY_INLINE Vec weight(int64_t, int64_t) const { return hn::Zero(kTag); }
  HWY_INLINE Vec add(Vec total, Vec x, Vec) const { return maximum(total, x); }
  HWY_INLINE Vec finish(Vec total) const { return total; }
};

}  // namespace

void depthwise(const WindowRun& run, const float* weights, const float* bias, float low, float high,
               float* y) {
  fold_run(run, WeightedSum{weights, bias, low, high}, y);
}

void max_pool(const WindowRun& run, float* y) {
  fold_run(run, Maximum{}, y);
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {
PLAIT_DISPATCH(void, depthwise,
               (const WindowRun& run, const float* weights, const float* bias, float low,
                float high, float* y),
               (run, weights, bias, low, high, y))
PLAIT_DISPATCH(void, max_pool, (const WindowRun& run, float* y), (run, y))
}  // namespace plait::cpu::simd
#endif
