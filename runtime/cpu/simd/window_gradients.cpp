#include "runtime/cpu/simd/window_gradients.h"

#include <algorithm>

#include "runtime/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/simd/window_gradients.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

HWY_INLINE void add_to(float* p, Vec addend, int64_t lanes) {
  store(hn::Add(load(p, lanes), addend), p, lanes);
}

// Calls body(offset in the image, offset in the rows, lanes). Taps that are neighbours in both go
// together, since an image may have only a few channels.
template <class Body>
HWY_INLINE void for_each_patch_vector(const WindowRun run, const PatchRows rows, const Body& body) {
  for (int64_t tap = 0, taps = 1; tap < run.taps; tap += taps) {
    const int64_t* in_image = run.tap_offsets + tap;
    const int64_t* in_weights = run.weight_offsets + tap;
    for (taps = 1; tap + taps < run.taps; ++taps) {
      if (in_image[taps] != in_image[0] + taps * rows.channels) break;
      if (in_weights[taps] != in_weights[0] + taps * rows.channels) break;
    }
    const int64_t from = in_image[0] + rows.first_channel;
    const int64_t to = in_weights[0] / run.channels * rows.channels;
    for (int64_t p = 0; p < run.pixels; ++p) {
      for_each_vector(taps * rows.channels, [&](int64_t c, int64_t lanes) HWY_ATTR {
        body(p * run.pixel_step + from + c, p * rows.depth + to + c, lanes);
      });
    }
  }
}

}  // namespace

void add_to_largest(const WindowRun& window_run, const float* dy, float* dx) {
  const WindowRun run = window_run;  // a copy, which the stores cannot alias
  for (int64_t p = 0; run.taps > 0 && p < run.pixels; ++p) {
    for_each_vector(run.channels, [&](int64_t c, int64_t lanes) HWY_ATTR {
      const int64_t at = p * run.pixel_step + c;
      Vec largest = load(run.x + at + run.tap_offsets[0], lanes);
      auto chosen = hn::Zero(kIntTag);
      for (int32_t t = 1; t < run.taps; ++t) {
        const Vec x = load(run.x + at + run.tap_offsets[t], lanes);
        const auto wins = hn::Or(hn::Gt(x, largest), hn::IsNaN(x));
        largest = hn::IfThenElse(wins, x, largest);
        chosen = hn::IfThenElse(hn::RebindMask(kIntTag, wins), hn::Set(kIntTag, t), chosen);
      }
      const Vec slope = load(dy + p * run.channels + c, lanes);
      for (int32_t t = 0; t < run.taps; ++t) {
        const auto is_chosen = hn::RebindMask(kTag, hn::Eq(chosen, hn::Set(kIntTag, t)));
        add_to(dx + at + run.tap_offsets[t], hn::IfThenElseZero(is_chosen, slope), lanes);
      }
    });
  }
}

void add_weighted(const WindowRun& window_run, const float* dy, const float* weights, float* dx) {
  const WindowRun run = window_run;
  for (int64_t p = 0; p < run.pixels; ++p) {
    for_each_vector(run.channels, [&](int64_t c, int64_t lanes) HWY_ATTR {
      const Vec slope = load(dy + p * run.channels + c, lanes);
      for (int64_t t = 0; t < run.taps; ++t) {
        add_to(dx + p * run.pixel_step + run.tap_offsets[t] + c,
               hn::Mul(slope, load(weights + run.weight_offsets[t] + c, lanes)), lanes);
      }
    });
  }
}

void add_weight_gradient(const WindowRun& window_run, const float* dy, float* dw) {
  constexpr int kTapsAtOnce = 3;
  const WindowRun run = window_run;
  for_each_vector(run.channels, [&](int64_t c, int64_t lanes) HWY_ATTR {
    for (int64_t first = 0; first < run.taps; first += kTapsAtOnce) {
      Vec sums[kTapsAtOnce];
      const float* x[kTapsAtOnce];
      PLAIT_UNROLLED
      for (int t = 0; t < kTapsAtOnce; ++t) {
        sums[t] = hn::Zero(kTag);
        x[t] = run.x + run.tap_offsets[std::min(first + t, run.taps - 1)] + c;
      }
      for (int64_t p = 0; p < run.pixels; ++p) {
        const Vec slope = load(dy + p * run.channels + c, lanes);
        PLAIT_UNROLLED
        for (int t = 0; t < kTapsAtOnce; ++t)
          sums[t] = hn::MulAdd(slope, load(x[t] + p * run.pixel_step, lanes), sums[t]);
      }
      PLAIT_UNROLLED
      for (int t = 0; t < kTapsAtOnce; ++t) {
        if (first + t < run.taps) add_to(dw + run.weight_offsets[first + t] + c, sums[t], lanes);
      }
    }
  });
}

void gather_patches(const WindowRun& run, const PatchRows& rows) {
  if (run.taps * rows.channels < rows.depth) std::fill_n(rows.data, run.pixels * rows.depth, 0.0f);
  for_each_patch_vector(run, rows,
                        [x = run.x, data = rows.data](int64_t from, int64_t to, int64_t lanes)
                            HWY_ATTR { store(load(x + from, lanes), data + to, lanes); });
}

void add_patches(const WindowRun& run, const PatchRows& rows, float* dx) {
  for_each_patch_vector(run, rows,
                        [dx, data = rows.data](int64_t to, int64_t from, int64_t lanes)
                            HWY_ATTR { add_to(dx + to, load(data + from, lanes), lanes); });
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {
PLAIT_DISPATCH(void, add_to_largest, (const WindowRun& run, const float* dy, float* dx),
               (run, dy, dx))
PLAIT_DISPATCH(void, add_weighted,
               (const WindowRun& run, const float* dy, const float* weights, float* dx),
               (run, dy, weights, dx))
PLAIT_DISPATCH(void, add_weight_gradient, (const WindowRun& run, const float* dy, float* dw),
               (run, dy, dw))
PLAIT_DISPATCH(void, gather_patches, (const WindowRun& run, const PatchRows& rows), (run, rows))
PLAIT_DISPATCH(void, add_patches, (const WindowRun& run, const PatchRows& rows, float* dx),
               (run, rows, dx))
}  // namespace plait::cpu::simd
#endif
