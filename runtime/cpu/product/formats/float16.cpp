// Weights that a model has in float16 stay so, and are widened as they are read. Rows and sums are
// float32, so the result is that of widened weights, from half the memory.
#include "runtime/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/product/formats/float16.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/product/formats/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

struct Math : LaneMath<float, hwy::float16_t, float> {
  static HWY_INLINE Sums mul_add(Rows a, Weights b, Sums sums) {
    return hn::MulAdd(a, hn::PromoteTo(kTag, b), sums);
  }
};

bool suits(const WeightMatrix& w) {
  return w.values.dtype == DType::Float16;
}

void pack(const WeightMatrix& w, const Step&, Range depths, Range columns, std::byte* panel) {
  Math::interleave<hwy::float16_t>(w.values, depths, columns, panel, std::identity());
}

void unpack(const std::byte* panel, const Step&, int64_t steps, int64_t width, float* to) {
  const auto* from = reinterpret_cast<const hwy::float16_t*>(panel);
  for (int64_t i = 0; i < steps * width; i += kLanes)
    store(hn::PromoteTo(kTag, load(from + i)), to + i);
}

}  // namespace

const WeightFormat& float16_format() {
  static constexpr WeightFormat kFormat{
      .name = "float16",
      .suits = suits,
      .step = Math::step,
      .pack = pack,
      .tile = multiply_rows<Math>,
      .unpack = unpack,
      // Without AVX-512, widening in the tile can cost half as much as multiplying.
      .most_tile_rows = (kLanes < 16 ? 2 : 8) * kTileRows,
  };
  return kFormat;
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {
PLAIT_DISPATCH(const WeightFormat&, float16_format, (), ())
}  // namespace plait::cpu::simd
#endif
