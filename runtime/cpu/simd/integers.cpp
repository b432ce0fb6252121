#include "runtime/cpu/simd/integers.h"

#include <cmath>

#define PLAIT_EXTRA_TARGETS HWY_AVX3_DL
#include "runtime/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/simd/integers.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

using IntVec = hn::Vec<decltype(kIntTag)>;
constexpr hn::Repartition<int16_t, Tag> kShortsTag;
constexpr hn::Repartition<uint8_t, Tag> kBytesTag;
/// A byte for each float of a vector.
constexpr hn::Rebind<uint8_t, Tag> kFewBytesTag;
constexpr bool kPairsSaturate = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3_DL;

struct ShortMath {
  static constexpr bool kHasFloatSums = false;
  static HWY_INLINE Vec mul_add(Vec a, Vec b, Vec sums) {
    const IntVec products =
        hn::WidenMulPairwiseAdd(kIntTag, hn::BitCast(kShortsTag, a), hn::BitCast(kShortsTag, b));
    return hn::BitCast(kTag, hn::Add(hn::BitCast(kIntTag, sums), products));
  }
};

struct ByteMath {
  static constexpr bool kHasFloatSums = false;
  static HWY_INLINE Vec mul_add(Vec a, Vec b, Vec sums) {
    const auto left = hn::BitCast(kBytesTag, a);
    const auto right = hn::BitCast(hn::Repartition<int8_t, Tag>(), b);
    if constexpr (kPairsSaturate) {
      const auto pairs = hn::SatWidenMulPairwiseAdd(kShortsTag, left, right);
      const auto ones = hn::Set(kShortsTag, 1);
      return ShortMath::mul_add(hn::BitCast(kTag, pairs), hn::BitCast(kTag, ones), sums);
    } else {
      return hn::BitCast(
          kTag, hn::SumOfMulQuadAccumulate(kIntTag, left, right, hn::BitCast(kIntTag, sums)));
    }
  }
};

HWY_INLINE auto load_bytes(const uint8_t* p, uint8_t flip, int64_t lanes) {
  return hn::Xor(load(p, lanes), hn::Set(kFewBytesTag, flip));
}

}  // namespace

void multiply_byte_panel(const PanelProduct& product) {
  multiply_rows<ByteMath>(product);
}

void multiply_short_panel(const PanelProduct& product) {
  multiply_rows<ShortMath>(product);
}

bool byte_pairs_saturate() {
  return kPairsSaturate;
}

void finish_integer_row(const IntegerRow& given) {
  const IntegerRow row = given;
  const IntVec row_sum = hn::Set(kIntTag, row.row_sum);
  for_each_vector(row.count, [&](int64_t j, int64_t lanes) HWY_ATTR {
    const auto ints = [&](const int32_t* p) HWY_ATTR { return load(p + j, lanes); };
    const Vec words = load(row.sums + j, lanes);
    IntVec sums =
        row.sums_are_floats ? hn::ConvertInRangeTo(kIntTag, words) : hn::BitCast(kIntTag, words);
    sums = hn::Add(sums, ints(row.offsets));
    if (row.b_zeros) sums = hn::NegMulAdd(row_sum, ints(row.b_zeros), sums);
    if (row.scales) {
      Vec y = hn::Mul(hn::ConvertTo(kTag, sums), load(row.scales + j, lanes));
      if (row.bias) y = hn::Add(y, load(row.bias + j, lanes));
      if (row.residual) y = hn::Add(y, load(row.residual + j, lanes));
      sums = hn::BitCast(kIntTag, y);
    }
    store(hn::BitCast(kTag, sums), row.sums + j, lanes);
  });
}

int32_t sum_bytes(const uint8_t* x, uint8_t flip, int64_t count) {
  IntVec total = hn::Zero(kIntTag);
  for_each_vector(count, [&](int64_t i, int64_t lanes) HWY_ATTR {
    const IntVec values = hn::PromoteTo(kIntTag, load_bytes(x + i, flip, lanes));
    total = hn::Add(total, hn::IfThenElseZero(hn::FirstN(kIntTag, lanes), values));
  });
  return hn::ReduceSum(kIntTag, total);
}

void flip_bytes(const uint8_t* from, uint8_t flip, uint8_t* to, int64_t count) {
  for_each_vector(count, [&](int64_t i, int64_t lanes)
                             HWY_ATTR { store(load_bytes(from + i, flip, lanes), to + i, lanes); });
}

void widen_bytes(const uint8_t* from, uint8_t flip, int16_t* to, int64_t count) {
  const hn::Rebind<int16_t, Tag> shorts;
  for_each_vector(count, [&](int64_t i, int64_t lanes) HWY_ATTR {
    store(hn::PromoteTo(shorts, load_bytes(from + i, flip, lanes)), to + i, lanes);
  });
}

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

HWY_EXPORT(multiply_byte_panel);
HWY_EXPORT(multiply_short_panel);
HWY_EXPORT(byte_pairs_saturate);
HWY_EXPORT(finish_integer_row);
HWY_EXPORT(sum_bytes);
HWY_EXPORT(flip_bytes);
HWY_EXPORT(widen_bytes);
HWY_EXPORT(quantize);
HWY_EXPORT(dequantize);
HWY_EXPORT(extremes);

void multiply_byte_panel(const PanelProduct& product) {
  HWY_DYNAMIC_DISPATCH(multiply_byte_panel)(product);
}

void multiply_short_panel(const PanelProduct& product) {
  HWY_DYNAMIC_DISPATCH(multiply_short_panel)(product);
}

bool byte_pairs_saturate() {
  return HWY_DYNAMIC_DISPATCH(byte_pairs_saturate)();
}

void finish_integer_row(const IntegerRow& row) {
  HWY_DYNAMIC_DISPATCH(finish_integer_row)(row);
}

int32_t sum_bytes(const uint8_t* x, uint8_t flip, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(sum_bytes)(x, flip, count);
}

void flip_bytes(const uint8_t* from, uint8_t flip, uint8_t* to, int64_t count) {
  HWY_DYNAMIC_DISPATCH(flip_bytes)(from, flip, to, count);
}

void widen_bytes(const uint8_t* from, uint8_t flip, int16_t* to, int64_t count) {
  HWY_DYNAMIC_DISPATCH(widen_bytes)(from, flip, to, count);
}

void quantize(const float* x, float scale, float zero, uint8_t flip, uint8_t* y, int64_t count) {
  HWY_DYNAMIC_DISPATCH(quantize)(x, scale, zero, flip, y, count);
}

void dequantize(const uint8_t* x, uint8_t flip, float scale, float zero, float* y, int64_t count) {
  HWY_DYNAMIC_DISPATCH(dequantize)(x, flip, scale, zero, y, count);
}

Extremes extremes(const float* x, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(extremes)(x, count);
}

}  // namespace plait::cpu::simd
#endif
