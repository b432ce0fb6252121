#include "runtime/cpu/simd/matrices.h"

#include <algorithm>

#include "runtime/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/simd/matrices.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd/transposes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {

int panel_width() {
  return kPanelVectors * kLanes;
}

int64_t whole_vectors(int64_t count) {
  return (count + kLanes - 1) & -kLanes;
}

void dot_products(const float* a, const float* b, int64_t b_stride, int64_t depth, int64_t columns,
                  float alpha, float* c) {
  constexpr int kAtOnce = 4;
  for (int64_t j = 0; j < columns; j += kAtOnce) {
    Vec sums[kAtOnce];
    const float* rows[kAtOnce];
    PLAIT_UNROLLED
    for (int i = 0; i < kAtOnce; ++i) {
      sums[i] = hn::Zero(kTag);
      rows[i] = b + std::min(j + i, columns - 1) * b_stride;
    }
    for_each_vector(depth, [&](int64_t k, int64_t lanes) HWY_ATTR {
      const Vec x = load(a + k, lanes);
      PLAIT_UNROLLED
      for (int i = 0; i < kAtOnce; ++i) sums[i] = hn::MulAdd(x, load(rows[i] + k, lanes), sums[i]);
    });
    PLAIT_UNROLLED
    for (int i = 0; i < kAtOnce; ++i) {
      if (j + i < columns) c[j + i] = alpha * hn::ReduceSum(kTag, sums[i]);
    }
  }
}

void sum_bytes(const std::byte* const* rows, int64_t count, const int64_t* offsets,
               int64_t segments, int64_t length, int32_t* sums) {
  const hn::Repartition<uint8_t, Tag> bytes;
  const hn::Repartition<uint64_t, Tag> totals;
  for (int64_t i = 0; i < count; ++i) {
    auto total = hn::Zero(totals);
    for (int64_t segment = 0; segment < segments; ++segment) {
      const auto* run = reinterpret_cast<const uint8_t*>(rows[i] + offsets[segment]);
      for (int64_t k = 0; k < length; k += 4 * kLanes)
        total = hn::Add(total, hn::SumsOf8(hn::LoadN(bytes, run + k, length - k)));
    }
    sums[i] = static_cast<int32_t>(hn::ReduceSum(totals, total));
  }
}

void transpose(const void* source, int64_t from_stride, void* target, int64_t to_stride,
               int64_t rows, int64_t columns) {
  const auto* from = static_cast<const float*>(source);
  auto* to = static_cast<float*>(target);
  constexpr int64_t kLine = 16;  // so that each cache line is read, and written, in one visit
  // A last part of a vector, or of four columns, overlaps the one before.
  const bool has_blocks = rows >= kLanes && columns >= 4;
  for (int64_t top = 0; has_blocks && top < rows; top += kLine) {
    for (int64_t left = 0; left < columns; left += 4) {
      const int64_t j = std::min(left, columns - 4);
      for (int64_t row = top; row < std::min(top + kLine, rows); row += kLanes) {
        const int64_t i = std::min(row, rows - kLanes);
        Vec block[4];
        load_columns(from + i * from_stride + j, from_stride, block);
        PLAIT_UNROLLED
        for (int k = 0; k < 4; ++k) store(block[k], to + (j + k) * to_stride + i);
      }
    }
  }
  if (has_blocks) return;
  const bool has_wide_rows = columns >= kLanes && rows >= 4;
  for (int64_t left = 0; has_wide_rows && left < columns; left += kLanes) {
    const int64_t j = std::min(left, columns - kLanes);
    for (int64_t top = 0; top < rows; top += 4) {
      const int64_t i = std::min(top, rows - 4);
      Vec block[4];
      PLAIT_UNROLLED
      for (int k = 0; k < 4; ++k) block[k] = load(from + (i + k) * from_stride + j);
      store_columns(block, to + j * to_stride + i, to_stride);
    }
  }
  if (has_wide_rows) return;
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      hwy::CopyBytes<4>(from + i * from_stride + j, to + j * to_stride + i);
    }
  }
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {
PLAIT_DISPATCH(int, panel_width, (), ())
PLAIT_DISPATCH(int64_t, whole_vectors, (int64_t count), (count))
PLAIT_DISPATCH(void, dot_products,
               (const float* a, const float* b, int64_t b_stride, int64_t depth, int64_t columns,
                float alpha, float* c),
               (a, b, b_stride, depth, columns, alpha, c))
PLAIT_DISPATCH(void, sum_bytes,
               (const std::byte* const* rows, int64_t count, const int64_t* offsets,
                int64_t segments, int64_t length, int32_t* sums),
               (rows, count, offsets, segments, length, sums))
PLAIT_DISPATCH(void, transpose,
               (const void* from, int64_t from_stride, void* to, int64_t to_stride, int64_t rows,
                int64_t columns),
               (from, from_stride, to, to_stride, rows, columns))
}  // namespace plait::cpu::simd
#endif
