// Float32 operands that are rounded to bfloat16, to the nearest and ties to even. A step is two
// neighbours in depth, and sums stay float32.
#define PLAIT_EXTRA_TARGETS (HWY_AVX3_ZEN4 | HWY_AVX3_SPR)
#include "runtime/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/product/formats/bfloat16.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/product/formats/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

struct Math : LaneMath<hwy::bfloat16_t, hwy::bfloat16_t, float> {
  static HWY_INLINE Sums mul_add(Rows a, Weights b, Sums sums) {
    Sums odd_sums = hn::Zero(kTag);
    sums = hn::ReorderWidenMulAccumulate(kTag, a, b, sums, odd_sums);
    return hn::RearrangeToOddPlusEven(sums, odd_sums);
  }
};

bool suits(const WeightMatrix& w) {
  constexpr int64_t kLeastDepth = 16;  // below which rounding costs more than it saves
  return w.precision == DType::BFloat16 && w.values.dtype == DType::Float32 &&
         w.depth >= kLeastDepth;
}

HWY_INLINE VecOf<uint16_t> rounded(Vec x) {
  return hn::BitCast(hn::Rebind<uint16_t, Tag>(),
                     hn::DemoteTo(hn::Rebind<hwy::bfloat16_t, Tag>(), x));
}

// Of a matrix [count, depth] whose rows are contiguous: to[i, s] is step s of row i.
void round_along_rows(const MatrixView m, int64_t count, int64_t depth, uint32_t* to,
                      int64_t stride) {
  for (int64_t i = 0; i < count; ++i) {
    const float* from = m.at<float>(i, 0);
    auto* row = reinterpret_cast<uint16_t*>(to + i * stride);
    for_each_vector(depth, [&](int64_t k, int64_t lanes) HWY_ATTR {
      store(rounded(load(from + k, lanes)), row + k, lanes + lanes % 2);
    });
  }
}

// Of a matrix [count, depth] whose columns are contiguous: to[s, i] is step s of row i.
void round_along_columns(const MatrixView m, int64_t count, int64_t depth, uint32_t* to,
                         int64_t stride) {
  for (int64_t k = 0; k < depth; k += 2, to += stride) {
    for_each_vector(count, [&](int64_t i, int64_t lanes) HWY_ATTR {
      const auto bits = [&](int64_t at) HWY_ATTR {
        const Vec x = at < depth ? load(m.at<float>(0, at) + i, lanes) : hn::Zero(kTag);
        return hn::PromoteTo(hn::RebindToUnsigned<Tag>(), rounded(x));
      };
      store(hn::Or(bits(k), hn::ShiftLeft<16>(bits(k + 1))), to + i, lanes);
    });
  }
}

// Rounds a matrix [count, depth] to [count, steps], or if `steps_first` to its transpose. Where
// that is not how the matrix lies, rounding first leaves half as much to transpose.
void round_matrix(const MatrixView& m, int64_t count, int64_t depth, bool steps_first,
                  std::byte* result, int64_t stride) {
  auto* to = reinterpret_cast<uint32_t*>(result);
  const bool has_rows = m.column_stride == 1;
  const auto round = has_rows ? round_along_rows : round_along_columns;
  if (has_rows != steps_first) return round(m, count, depth, to, stride);
  constexpr int64_t kSide = 64;
  uint32_t block[kSide * kSide];
  for (int64_t top = 0; top < count; top += kSide) {
    for (int64_t step = 0; 2 * step < depth; step += kSide) {
      const int64_t rows = std::min(kSide, count - top);
      const int64_t terms = std::min(2 * kSide, depth - 2 * step), steps = pieces_for(terms, 2);
      round(m.from(top, 2 * step), rows, terms, block, kSide);
      steps_first ? transpose(block, kSide, to + step * stride + top, stride, rows, steps)
                  : transpose(block, kSide, to + top * stride + step, stride, steps, rows);
    }
  }
}

void pack(const WeightMatrix& w, const Step&, Range depths, Range columns, std::byte* panel) {
  const int64_t width = whole_vectors(columns.size());
  if (width != columns.size())
    std::fill_n(panel, pieces_for(depths.size(), 2) * width * sizeof(uint32_t), std::byte{});
  round_matrix(w.values.from(depths.begin, columns.begin).transposed(), columns.size(),
               depths.size(), /*steps_first=*/true, panel, width);
}

bool prepare_rows(const MatrixView& a, int64_t rows, int64_t depth, const Step&, std::byte* to,
                  int64_t stride) {
  round_matrix(a, rows, depth, /*steps_first=*/false, to, stride / sizeof(uint32_t));
  return true;
}

}  // namespace

const WeightFormat& bfloat16_format() {
  static constexpr WeightFormat kFormat{
      .name = "bfloat16",
      .suits = suits,
      .step = Math::step,
      .pack = pack,
      .row_type = DType::BFloat16,
      .prepare_rows = prepare_rows,
      .tile = multiply_rows<Math>,
  };
  return kFormat;
}

bool has_bfloat16() {
  return HWY_NATIVE_DOT_BF16;
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {
PLAIT_DISPATCH(const WeightFormat&, bfloat16_format, (), ())
PLAIT_DISPATCH(bool, has_bfloat16, (), ())
}  // namespace plait::cpu::simd
#endif
