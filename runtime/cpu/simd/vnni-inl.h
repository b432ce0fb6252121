// The instructions that add products of narrow integers to 32-bit sums. AVX-512 has them from
// HWY_AVX3_DL on. Highway has no target for AVX-VNNI, so the AVX2 target has them in assembly, for
// code that runs only if has_avx_vnni().
#if defined(PLAIT_SIMD_VNNI_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_SIMD_VNNI_INL_H
#undef PLAIT_SIMD_VNNI_INL_H
#else
#define PLAIT_SIMD_VNNI_INL_H
#endif

#include "runtime/cpu/instruction_sets.h"
#include "runtime/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {

/// Whether every CPU of this target has them, or what Highway puts in their place is as good.
constexpr bool kHasVnni = !HWY_ARCH_X86 || HWY_TARGET <= HWY_AVX3_DL;

/// A whole vector of a narrower type.
template <class T>
using FullOf = hn::Vec<hn::Repartition<T, Tag>>;

// GCC's intrinsics convert the sums' type, for which it carries a second copy through a loop.

HWY_INLINE VecOf<int32_t> add_quads(FullOf<uint8_t> a, FullOf<int8_t> b, VecOf<int32_t> sums) {
#if HWY_TARGET == HWY_AVX2
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(a.raw), "x"(b.raw));
  return sums;
#elif HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL
  asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(a.raw), "v"(b.raw));
  return sums;
#else
  return hn::SumOfMulQuadAccumulate(kIntTag, a, b, sums);
#endif
}

HWY_INLINE VecOf<int32_t> add_pairs(FullOf<int16_t> a, FullOf<int16_t> b, VecOf<int32_t> sums) {
#if HWY_TARGET == HWY_AVX2
  asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums.raw) : "x"(a.raw), "x"(b.raw));
  return sums;
#elif HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL
  asm("vpdpwssd %2, %1, %0" : "+v"(sums.raw) : "v"(a.raw), "v"(b.raw));
  return sums;
#else
  VecOf<int32_t> odd_sums = hn::Zero(kIntTag);
  sums = hn::ReorderWidenMulAccumulate(kIntTag, a, b, sums, odd_sums);
  return hn::RearrangeToOddPlusEven(sums, odd_sums);
#endif
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
