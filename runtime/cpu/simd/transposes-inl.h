// Four columns of a matrix, as vectors whose lanes are its rows.
#if defined(PLAIT_SIMD_TRANSPOSES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_SIMD_TRANSPOSES_INL_H
#undef PLAIT_SIMD_TRANSPOSES_INL_H
#else
#define PLAIT_SIMD_TRANSPOSES_INL_H
#endif

#include "runtime/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {

// A vector's blocks of four floats, `stride` apart. Loads put them in place, which spares shuffles.
template <class D>
HWY_INLINE hn::Vec<D> load_blocks(D d, const float* p, int64_t stride) {
  if constexpr (hn::MaxLanes(d) == 4) {
    return hn::LoadU(d, p);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_blocks(half, p + hn::MaxLanes(half) / 4 * stride, stride),
                       load_blocks(half, p, stride));
  }
}

template <class D>
HWY_INLINE void store_blocks(hn::Vec<D> v, D d, float* p, int64_t stride) {
  if constexpr (hn::MaxLanes(d) == 4) {
    hn::StoreU(v, d, p);
  } else {
    const hn::Half<D> half;
    store_blocks(hn::LowerHalf(half, v), half, p, stride);
    store_blocks(hn::UpperHalf(half, v), half, p + hn::MaxLanes(half) / 4 * stride, stride);
  }
}

// Within each block.
HWY_INLINE void transpose_blocks(const Vec* from, Vec* to) {
  const Vec low02 = hn::InterleaveLower(kTag, from[0], from[2]);
  const Vec low13 = hn::InterleaveLower(kTag, from[1], from[3]);
  const Vec high02 = hn::InterleaveUpper(kTag, from[0], from[2]);
  const Vec high13 = hn::InterleaveUpper(kTag, from[1], from[3]);
  to[0] = hn::InterleaveLower(kTag, low02, low13);
  to[1] = hn::InterleaveUpper(kTag, low02, low13);
  to[2] = hn::InterleaveLower(kTag, high02, high13);
  to[3] = hn::InterleaveUpper(kTag, high02, high13);
}

/// Lane i of columns[j] is p[i * stride + j], for j < 4.
HWY_INLINE void load_columns(const float* p, int64_t stride, Vec* columns) {
  Vec rows[4];
  PLAIT_UNROLLED
  for (int i = 0; i < 4; ++i) rows[i] = load_blocks(kTag, p + i * stride, 4 * stride);
  transpose_blocks(rows, columns);
}

HWY_INLINE void store_columns(const Vec* columns, float* p, int64_t stride) {
  Vec rows[4];
  transpose_blocks(columns, rows);
  PLAIT_UNROLLED
  for (int i = 0; i < 4; ++i) store_blocks(rows[i], kTag, p + i * stride, 4 * stride);
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
