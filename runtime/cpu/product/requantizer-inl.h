// From int32 sums to bytes in registers, for an Epilogue that requantizes().
#if defined(PLAIT_PRODUCT_REQUANTIZER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_PRODUCT_REQUANTIZER_INL_H
#undef PLAIT_PRODUCT_REQUANTIZER_INL_H
#else
#define PLAIT_PRODUCT_REQUANTIZER_INL_H
#endif

#include "runtime/cpu/product/epilogue.h"
#include "runtime/cpu/simd/bytes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {

template <class T>
HWY_INLINE VecOf<T> load_or(const PerColumn<T>& numbers, T absent, int64_t j, int64_t lanes) {
  if (numbers.data && numbers.step) return load(numbers.data + j, lanes);
  return hn::Set(hn::Rebind<T, Tag>(), numbers.data ? *numbers.data : absent);
}

/// What is added to the sums of these columns, whatever the row.
HWY_INLINE Int32s offset_of(const Sums& s, const Epilogue& e, int64_t j, int64_t lanes) {
  const Int32s bias = load_or(e.integer_bias, 0, j, lanes);
  if (!s.column_sums) return bias;
  return hn::NegMulAdd(hn::Set(kIntTag, s.a_zero), load(s.column_sums + j, lanes), bias);
}

/// For the `size` columns from `left` on. Their result, in units of its scale, is
/// (sum + offset) * scale + bias.
template <int Vectors>
struct Requantizer {
  HWY_INLINE Requantizer(const Sums& s, const Epilogue& e, int64_t left, int64_t size)
      : quantizer(e.y_zero, sign_flip(e.dtype), e.low() / e.y_scale, e.high() / e.y_scale) {
    const Vec unit = splat(e.y_scale);
    PLAIT_UNROLLED
    for (int v = 0; v < Vectors; ++v) {
      const int64_t j = left + v * kLanes, lanes = lanes_of<Vectors>(v, size);
      offsets[v] = offset_of(s, e, j, lanes);
      scales[v] = hn::Div(hn::Mul(load_or(e.scale, 1.0f, j, lanes), splat(e.alpha)), unit);
      biases[v] = e.bias ? hn::Div(load(e.bias + j, lanes), unit) : hn::Zero(kTag);
    }
  }

  /// Given the sum with its offset.
  HWY_INLINE Vec steps(int v, Int32s total) const {
    return hn::MulAdd(hn::ConvertTo(kTag, total), scales[v], biases[v]);
  }

  Int32s offsets[Vectors];
  Vec scales[Vectors], biases[Vectors];
  Quantizer quantizer;
};

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
