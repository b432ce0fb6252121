#include <algorithm>
#include <array>
#include <utility>

#include "runtime/cpu/simd/attention/attention.h"
#include "runtime/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/simd/attention/small_product.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd/attention/pieces-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int kMostRows = 6;

// Rows by whole vectors of the product, from an element on. With no whole vector, the columns that
// are left.
template <int kRows, int kWhole>
void tile(const SmallProduct& p, int64_t row, int64_t column) {
  constexpr int kVectors = std::max(kWhole, 1);
  const int64_t lanes = kWhole ? kLanes : p.columns - column;
  const float *a = p.a.at<float>(row, 0), *b = p.b + column;
  float* c = p.c + row * p.c_stride + column;
  const int64_t a_stride = p.a.row_stride, a_step = p.a.column_stride;
  const int64_t b_stride = p.b_stride, c_stride = p.c_stride;
  Vec sums[kRows][kVectors];
  PLAIT_UNROLLED
  for (int i = 0; i < kRows; ++i) {
    PLAIT_UNROLLED
    for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::Zero(kTag);
  }
  for (int64_t left = p.depth; left > 0; --left, a += a_step, b += b_stride) {
    Vec right[kVectors];
    PLAIT_UNROLLED
    for (int j = 0; j < kVectors; ++j) right[j] = load(b + j * kLanes, lanes);
    PLAIT_UNROLLED
    for (int i = 0; i < kRows; ++i) {
      const Vec factor = splat(a[i * a_stride]);
      PLAIT_UNROLLED
      for (int j = 0; j < kVectors; ++j) {
        sums[i][j] = hn::MulAdd(factor, right[j], sums[i][j]);
      }
    }
  }
  const bool adds = p.adds;
  PLAIT_UNROLLED
  for (int i = 0; i < kRows; ++i) {
    PLAIT_UNROLLED
    for (int j = 0; j < kVectors; ++j) {
      float* to = c + i * c_stride + j * kLanes;
      store(adds ? hn::Add(sums[i][j], load(to, lanes)) : sums[i][j], to, lanes);
    }
  }
}

template <size_t... kIndex>
constexpr auto all_tiles(std::index_sequence<kIndex...>) {
  return std::array{&tile<kIndex % kMostRows + 1, kIndex / kMostRows>...};
}

}  // namespace

void multiply_small(const SmallProduct& p) {
  static constexpr auto kTiles =
      all_tiles(std::make_index_sequence<size_t{kMostRows} * (kPanelVectors + 1)>());
  for (int64_t column = 0; column < p.columns;) {
    const int64_t vectors = std::min<int64_t>((p.columns - column) / kLanes, kPanelVectors);
    for (int64_t row = 0; row < p.rows;) {
      // Two rows alone would wait for their sums, so the last eight are four and four.
      const int64_t left = p.rows - row;
      const int64_t rows = left <= kMostRows ? left : left <= kMostRows + 2 ? 4 : kMostRows;
      kTiles[vectors * kMostRows + rows - 1](p, row, column);
      row += rows;
    }
    column += std::max<int64_t>(vectors, 1) * kLanes;
  }
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
