#include "runtime/cpu/product/epilogue.h"

#include <algorithm>

#include "runtime/cpu/simd/bytes.h"
#include "runtime/cpu/simd/quantize.h"
#include "runtime/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/product/epilogue.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/product/requantizer-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int64_t kColumnsAtOnce = 256;

// `e` starts at column `left` of the sums. Both are copies, which the stores cannot alias.
template <class Sum>
void finish_columns(const Sums s, const Epilogue e, int64_t rows, int64_t left, int64_t count) {
  constexpr bool kAreWhole = std::is_same_v<Sum, int32_t>;
  HWY_ALIGN int32_t offsets[kColumnsAtOnce];
  HWY_ALIGN float scales[kColumnsAtOnce], unquantized[kColumnsAtOnce];
  for_each_vector(kAreWhole ? count : 0, [&](int64_t j, int64_t lanes) HWY_ATTR {
    VecOf<int32_t> offset = load_or(e.integer_bias, 0, j, lanes);
    if (s.column_sums) {
      offset =
          hn::NegMulAdd(hn::Set(kIntTag, s.a_zero), load(s.column_sums + left + j, lanes), offset);
    }
    store(offset, offsets + j);
    store(hn::Mul(load_or(e.scale, 1.0f, j, lanes), splat(e.alpha)), scales + j);
  });
  const Vec low = splat(e.low()), high = splat(e.high());
  for (int64_t row = 0; row < rows; ++row) {
    const Sum* sums = static_cast<const Sum*>(s.data) + row * s.stride + left;
    const int64_t start = row * e.stride;
    float* y = e.quantizes() ? unquantized : e.floats() + start;
    const VecOf<int32_t> row_sum = hn::Set(kIntTag, s.w_zeros ? s.row_sums[row] : 0);
    for_each_vector(count, [&](int64_t j, int64_t lanes) HWY_ATTR __attribute__((always_inline)) {
      Vec x;
      if constexpr (kAreWhole) {
        VecOf<int32_t> whole = hn::Add(load(sums + j, lanes), load(offsets + j));
        if (s.w_zeros) whole = hn::NegMulAdd(row_sum, load(s.w_zeros + left + j, lanes), whole);
        if (e.dtype == DType::Int32)
          return store(whole, static_cast<int32_t*>(e.y) + start + j, lanes);
        x = hn::Mul(hn::ConvertTo(kTag, whole), load(scales + j));
      } else {
        x = load(sums + j, lanes);
      }
      if (e.bias) x = hn::Add(x, load(e.bias + j, lanes));
      if (e.residual) x = hn::Add(x, load(e.residual + start + j, lanes));
      store(at_most(at_least(x, low), high), y + j, lanes);
    });
    if (!e.clamps()) map_in_place(e.activation, y, count);
    if (e.quantizes()) {
      uint8_t* codes = static_cast<uint8_t*>(e.y) + start;
      simd::quantize(y, e.y_scale, e.y_zero, sign_flip(e.dtype), codes, count);
      if (e.table) look_up(e.table, codes, codes, 1, 0, count);
    }
  }
}

}  // namespace

void finish(const Sums& sums, const Epilogue& epilogue, int64_t rows, int64_t columns) {
  if (sums.dtype == DType::Int32 && epilogue.requantizes())
    return simd::requantize(sums, epilogue, rows, columns);
  auto* finish_some = sums.dtype == DType::Int32 ? finish_columns<int32_t> : finish_columns<float>;
  for (int64_t left = 0; left < columns; left += kColumnsAtOnce)
    finish_some(sums, epilogue.from(0, left), rows, left, std::min(kColumnsAtOnce, columns - left));
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {
PLAIT_DISPATCH(void, finish,
               (const Sums& sums, const Epilogue& epilogue, int64_t rows, int64_t columns),
               (sums, epilogue, rows, columns))
}  // namespace plait::cpu::simd
#endif
