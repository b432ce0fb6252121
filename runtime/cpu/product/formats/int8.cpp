// Exact products of 8-bit numbers: unsigned rows, signed weights and int32 sums. The zero points
// are left to the epilogue.
#define PLAIT_EXTRA_TARGETS HWY_AVX3_DL
#include "runtime/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/product/formats/int8.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/product/formats/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

// Without VNNI, the instruction for bytes sums each two neighbouring products in 16 bits. It is
// then exact only if no such pair of weights sums to more than 128 in size.
constexpr bool kPairsSaturate = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3_DL;

struct ShortMath : LaneMath<int16_t, int16_t, int32_t> {
  static HWY_INLINE Sums mul_add(Rows a, Weights b, Sums sums) {
    return hn::Add(sums, hn::WidenMulPairwiseAdd(kIntTag, a, b));
  }
};

struct ByteMath : LaneMath<uint8_t, int8_t, int32_t> {
  static HWY_INLINE Sums mul_add(Rows a, Weights b, Sums sums) {
    if constexpr (kPairsSaturate) {
      constexpr auto kShorts = ShortMath::kRowTag;
      return ShortMath::mul_add(hn::SatWidenMulPairwiseAdd(kShorts, a, b), hn::Set(kShorts, 1),
                                sums);
    } else {
      return hn::SumOfMulQuadAccumulate(kIntTag, a, b, sums);
    }
  }
};

// Unsigned weights become 128 less.
auto to_signed(const WeightMatrix& w) {
  return [flip = sign_flip(w.values.dtype) ^ 0x80](uint8_t weight) {
    return static_cast<int8_t>(weight ^ flip);
  };
}

bool has_large_pair(const WeightMatrix& w) {
  const auto weight = [&, convert = to_signed(w)](int64_t k, int64_t j) {
    return convert(*w.values.at<uint8_t>(k, j));
  };
  const int64_t tap_depth = w.depth / w.taps;
  for (int64_t k = 0; k < w.depth; ++k) {
    if (k % tap_depth % 2 == 0) continue;
    for (int64_t j = 0; j < w.columns; ++j) {
      if (std::abs(weight(k - 1, j) + weight(k, j)) > 128) return true;
    }
  }
  return false;
}

template <class Math>
bool suits(const WeightMatrix& w) {
  const DType dtype = w.values.dtype;
  if (w.block_size || (dtype != DType::Int8 && dtype != DType::UInt8)) return false;
  return !(std::is_same_v<Math, ByteMath> && kPairsSaturate && has_large_pair(w));
}

template <class Math>
void pack(const WeightMatrix& w, const Step&, Range depths, Range columns, std::byte* panel) {
  Math::template interleave<uint8_t>(w.values, depths, columns, panel, to_signed(w));
}

template <class Math>
bool prepare_rows(const MatrixView& a, int64_t rows, int64_t depth, const Step&, std::byte* to,
                  int64_t stride) {
  using Row = typename Math::Row;
  const hn::Rebind<uint8_t, Tag> bytes;
  const auto flip = hn::Set(bytes, sign_flip(a.dtype));
  for (int64_t i = 0; i < rows; ++i) {
    const uint8_t* from = a.at<uint8_t>(i, 0);
    Row* row = reinterpret_cast<Row*>(to + i * stride);
    for_each_vector(depth, [&](int64_t k, int64_t lanes) HWY_ATTR {
      const auto x =
          hn::Xor(load(from + k, lanes), hn::IfThenElseZero(hn::FirstN(bytes, lanes), flip));
      const int64_t in_whole_steps = pieces_for(lanes, Math::kStepDepth) * Math::kStepDepth;
      if constexpr (sizeof(Row) == 1) {
        store(x, row + k, in_whole_steps);
      } else {
        store(hn::PromoteTo(hn::Rebind<Row, Tag>(), x), row + k, in_whole_steps);
      }
    });
  }
  return true;
}

template <class Math>
constexpr WeightFormat kFormat{
    .name = sizeof(typename Math::Weight) == 1 ? "int8" : "int8 in 16 bits",
    .suits = suits<Math>,
    .step = Math::step,
    .pack = pack<Math>,
    .row_type = dtype_of<typename Math::Row>(),
    .prepare_rows = prepare_rows<Math>,
    .tile = multiply_rows<Math>,
    .sum_type = DType::Int32,
};

}  // namespace

const WeightFormat& int8_format() {
  return kFormat<ByteMath>;
}

const WeightFormat& widened_int8_format() {
  return kFormat<ShortMath>;
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {
PLAIT_DISPATCH(const WeightFormat&, int8_format, (), ())
PLAIT_DISPATCH(const WeightFormat&, widened_int8_format, (), ())
}  // namespace plait::cpu::simd
#endif
