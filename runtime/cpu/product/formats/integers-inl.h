// The sums of products of 8-bit and 16-bit integers, on each instruction set.
#if defined(PLAIT_FORMATS_INTEGERS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_FORMATS_INTEGERS_INL_H
#undef PLAIT_FORMATS_INTEGERS_INL_H
#else
#define PLAIT_FORMATS_INTEGERS_INL_H
#endif

#include "runtime/cpu/product/formats/tiles-inl.h"
#include "runtime/cpu/simd/bytes-inl.h"
#include "runtime/cpu/simd/vnni-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {

/// A Math with AvxVnni is for where this holds, and has_avx_vnni() does.
constexpr bool kMayHaveAvxVnni = HWY_TARGET == HWY_AVX2;

struct ShortMath : LaneMath<int16_t, int16_t, int32_t> {
  static constexpr bool kPairsSaturate = false;

  static HWY_INLINE Sums mul_add(Rows a, Weights b, Sums sums) {
    if constexpr (kHasVnni) return add_pairs(a, b, sums);
    return hn::Add(sums, hn::WidenMulPairwiseAdd(kIntTag, a, b));
  }

  /// Makes steps that run down rows of bytes, as unsigned numbers, for `size` columns.
  template <int Vectors>
  static HWY_INLINE void join(const uint8_t* const (&rows)[2], uint8_t flip, int64_t size,
                              Sums (&steps)[Vectors]) {
    PLAIT_UNROLLED
    for (int v = 0; v < Vectors; ++v) {
      const int64_t lanes = lanes_of<Vectors>(v, size);
      steps[v] = hn::Or(load_widened(rows[0] + v * kLanes, flip, lanes),
                        hn::ShiftLeft<16>(load_widened(rows[1] + v * kLanes, flip, lanes)));
    }
  }
};

template <bool AvxVnni = false>
struct ByteMath : LaneMath<uint8_t, int8_t, int32_t> {
  /// Without VNNI, the instruction for bytes sums each two neighbouring products in 16 bits. It is
  /// then exact only if no such pair of weights sums to more than 128 in size.
  static constexpr bool kPairsSaturate = !kHasVnni && !AvxVnni;

  static HWY_INLINE Sums mul_add(Rows a, Weights b, Sums sums) {
    if constexpr (kPairsSaturate) {
      return ShortMath::mul_add(hn::SatWidenMulPairwiseAdd(kShortTag, a, b), hn::Set(kShortTag, 1),
                                sums);
    } else {
      return add_quads(a, b, sums);
    }
  }

  /// See ShortMath.
  template <int Vectors>
  static HWY_INLINE void join(const uint8_t* const (&rows)[4], uint8_t flip, int64_t size,
                              Sums (&steps)[Vectors]) {
    const auto row = [&](int i) HWY_ATTR PLAIT_INLINED {
      const Bytes codes = load_bytes<Vectors>(rows[i], size);
      return flip ? hn::Xor(codes, hn::Set(kByteTag, flip)) : codes;
    };
    interleave_rows(QuadOrder::before_interleaving(), row(0), row(1), row(2), row(3), steps);
  }
};

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
