#include "runtime/cpu/simd/columns.h"

#include "runtime/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/simd/columns.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

/// Calls body(offset, column, lanes) on each vector, in the order of memory.
template <class Body>
HWY_INLINE void for_each_in(const Strip strip, const Body& body) {
  for (int64_t i = 0; i < strip.rows; ++i) {
    for_each_vector(strip.columns, [&](int64_t j, int64_t lanes)
                                       HWY_ATTR { body(i * strip.stride + j, j, lanes); });
  }
}

}  // namespace

void add_column_sums(const Strip& strip, const float* a, float* sums) {
  for_each_in(strip, [=](int64_t at, int64_t j, int64_t lanes) HWY_ATTR {
    store(hn::Add(load(sums + j, lanes), load(a + at, lanes)), sums + j, lanes);
  });
}

void add_column_dots(const Strip& strip, const float* a, const float* a_centres, const float* b,
                     const float* b_centres, float* sums) {
  for_each_in(strip, [=](int64_t at, int64_t j, int64_t lanes) HWY_ATTR {
    const Vec left = hn::Sub(load(a + at, lanes), load(a_centres + j, lanes));
    const Vec right = hn::Sub(load(b + at, lanes), load(b_centres + j, lanes));
    store(hn::MulAdd(left, right, load(sums + j, lanes)), sums + j, lanes);
  });
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {
PLAIT_DISPATCH(void, add_column_sums, (const Strip& strip, const float* a, float* sums),
               (strip, a, sums))
PLAIT_DISPATCH(void, add_column_dots,
               (const Strip& strip, const float* a, const float* a_centres, const float* b,
                const float* b_centres, float* sums),
               (strip, a, a_centres, b, b_centres, sums))
}  // namespace plait::cpu::simd
#endif
