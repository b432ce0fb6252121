// Weights as they are. Operands that change from run to run, and unpacked ones, use this tile too.
#include "runtime/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/product/formats/float32.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/product/formats/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

struct Math : LaneMath<float, float, float> {
  static HWY_INLINE Sums mul_add(Rows a, Weights b, Sums sums) { return hn::MulAdd(a, b, sums); }
};

bool suits(const WeightMatrix& w) {
  return w.values.dtype == DType::Float32;
}

void pack(const WeightMatrix& w, const Step&, Range depths, Range columns, std::byte* panel) {
  const float* from = w.values.at<float>(depths.begin, columns.begin);
  auto* to = reinterpret_cast<float*>(panel);
  const int64_t rows = depths.size(), count = columns.size(), width = whole_vectors(count);
  if (w.values.column_stride != 1) {
    if (width != count) std::fill_n(to, rows * width, 0.0f);
    return transpose(from, w.values.column_stride, to, width, count, rows);
  }
  const int64_t stride = w.values.row_stride;
  for (int64_t i = 0; i < rows; ++i, from += stride, to += width) {
    for_each_vector(
        count, [&](int64_t j, int64_t lanes) HWY_ATTR { store(load(from + j, lanes), to + j); });
  }
}

}  // namespace

const WeightFormat& float32_format() {
  static constexpr WeightFormat kFormat{
      .name = "float32",
      .suits = suits,
      .step = Math::step,
      .pack = pack,
      .tile = multiply_rows<Math>,
  };
  return kFormat;
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {
PLAIT_DISPATCH(const WeightFormat&, float32_format, (), ())
}  // namespace plait::cpu::simd
#endif
