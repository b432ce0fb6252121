// How weights of 4 or 8 bits lie in a panel. A step is a block: a row of scales; a row of zero
// points, unless all are in the middle of the range; and rows of 32-bit lanes, each with a column's
// next 32 / Bits weights. Of eight 4-bit weights, the first four are the low halves of the bytes.
#if defined(PLAIT_FORMATS_BLOCKS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_FORMATS_BLOCKS_INL_H
#undef PLAIT_FORMATS_BLOCKS_INL_H
#else
#define PLAIT_FORMATS_BLOCKS_INL_H
#endif

#include "runtime/cpu/product/formats/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {

/// One block of a panel that has `width` columns.
struct PackedBlock {
  HWY_INLINE PackedBlock(const std::byte* start, const Step& step, int64_t width)
      : start(start),
        type(step.scale_type),
        width(width),
        lanes(reinterpret_cast<const uint32_t*>(start + (1 + step.has_zeros) * width *
                                                            (type == DType::Float32 ? 4 : 2))) {}

  HWY_INLINE Vec scales(int64_t column) const {
    if (type == DType::Float32) return load(reinterpret_cast<const float*>(start) + column);
    if (type == DType::BFloat16)
      return hn::PromoteTo(kTag, load(reinterpret_cast<const hwy::bfloat16_t*>(start) + column));
    return hn::PromoteTo(kTag, load(reinterpret_cast<const hwy::float16_t*>(start) + column));
  }
  /// Only if the step has them.
  HWY_INLINE Vec zeros(int64_t column) const { return scales(width + column); }

  const std::byte* start;
  DType type;
  int64_t width;
  const uint32_t* lanes;
};

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
