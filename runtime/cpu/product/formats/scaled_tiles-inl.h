// Register tiles for formats whose steps are blocks of whole numbers, with a scale in either
// operand. The integer sums of a step fill the registers, and are then added to float totals.
#if defined(PLAIT_FORMATS_SCALED_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_FORMATS_SCALED_TILES_INL_H
#undef PLAIT_FORMATS_SCALED_TILES_INL_H
#else
#define PLAIT_FORMATS_SCALED_TILES_INL_H
#endif

#include "runtime/cpu/product/formats/tiles-inl.h"
#include "runtime/cpu/simd/vnni-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {

/// The whole numbers nearest to x * factor, which must be below 2^22 in size.
HWY_INLINE VecOf<int32_t> nearest_integers(Vec x, Vec factor) {
  const Vec rounder = splat(0x1.8p23f);
  return hn::Sub(hn::BitCast(kIntTag, hn::MulAdd(x, factor, rounder)),
                 hn::BitCast(kIntTag, rounder));
}

/// What a format's `Math::add_step(tile)` works on. Math also has kHasShallowSteps, and
/// `lane_rows(step)`: how often add_step calls read_ahead().
template <int Rows, int Vectors>
struct ScaledTile {
  /// Whether the registers hold the totals beside the sums.
  static constexpr bool kHoldsTotals = 2 * Rows * Vectors <= kTileRows * kPanelVectors;

  /// Few rows use the weights up faster than they come, and so ask for every line of the cache.
  HWY_INLINE void read_ahead() {
    if constexpr (Rows <= 2) {
      PLAIT_UNROLLED
      for (int line = 0; line <= Vectors * kLanes / 16; ++line)
        __builtin_prefetch(prefetcher.next + 64 * line);
    } else {
      __builtin_prefetch(prefetcher.next, 0, 2);
    }
    prefetcher.next += prefetcher.pace;
  }

  /// Four bytes of row i, from `offset` bytes into the step, in every lane.
  template <class T>
  HWY_INLINE VecOf<T> broadcast(int i, int64_t offset) const {
    T lane;
    hwy::CopyBytes<sizeof(T)>(a[i] + at + offset, &lane);
    return hn::Set(hn::Rebind<T, Tag>(), lane);
  }

  HWY_INLINE void add(int i, int v, Vec sum, Vec column_scale, Vec row_scale) {
    totals[i][v] = hn::MulAdd(hn::Mul(sum, column_scale), row_scale, totals[i][v]);
  }

  Step step;
  const std::byte* a[Rows];
  /// Where the step starts in each row, and in the panel.
  int64_t at;
  const std::byte* b;
  /// The panel's columns, and the tile's first among them.
  int64_t width, column;
  Prefetcher prefetcher;
  Vec (&totals)[Rows][Vectors];
};

// The rows from `begin` on, in as many whole tiles as there are. Returns the first row that is
// left. `p` has been moved to the tile's columns, except for its panel.
template <class Math, int Rows, int Vectors>
HWY_NOINLINE int64_t multiply_scaled_tiles(const PanelProduct& p, int64_t begin, int64_t width,
                                           int64_t column, Prefetcher& prefetcher) {
  Vec totals[Rows][Vectors];
  ScaledTile<Rows, Vectors> tile{.step = *p.step,
                                 .width = width,
                                 .column = column,
                                 .prefetcher = prefetcher,
                                 .totals = totals};
  const int64_t steps = p.steps, b_stride = p.b_stride;
  const auto* first_read = static_cast<const float*>(p.addend ? p.addend : p.sums);
  int64_t row = begin;
  for (; row + Rows <= p.rows; row += Rows) {
    PLAIT_UNROLLED
    for (int i = 0; i < Rows; ++i) {
      tile.a[i] = p.a_rows[row + i];
      PLAIT_UNROLLED
      for (int v = 0; v < Vectors; ++v) {
        totals[i][v] = hn::Zero(kTag);
        __builtin_prefetch(first_read + (row + i) * p.sums_stride + v * kLanes);
      }
    }
    tile.b = p.b;
    for (int64_t segment = 0; segment < p.segments; ++segment) {
      tile.at = p.segment_offsets[segment];
      for (int64_t s = 0; s < steps; ++s, tile.at += tile.step.row_bytes, tile.b += b_stride) {
        Math::add_step(tile);
        if constexpr (!ScaledTile<Rows, Vectors>::kHoldsTotals) asm volatile("" : "+m"(totals));
      }
    }
    Vec sums[Rows][Vectors];
    PLAIT_UNROLLED
    for (int i = 0; i < Rows; ++i) {
      PLAIT_UNROLLED
      for (int v = 0; v < Vectors; ++v) sums[i][v] = totals[i][v];
    }
    if (p.columns >= Vectors * kLanes) {
      finish_tile<float>(sums, p, row, kLanes);
    } else {
      finish_tile<float>(sums, p, row, p.columns - (Vectors - 1) * kLanes);
    }
  }
  prefetcher = tile.prefetcher;
  return row;
}

// Goes on from `column` with tiles of so many vectors, and then with narrower ones.
template <class Math, int Vectors>
void multiply_scaled_columns(PanelProduct p, int64_t width, int64_t column, Prefetcher ahead) {
  constexpr int64_t kColumns = Vectors * kLanes;
  while (width - column >= kColumns) {
    int64_t row = 0;
    if (p.rows >= 6) row = multiply_scaled_tiles<Math, 6, Vectors>(p, row, width, column, ahead);
    if (p.rows - row >= 4)
      row = multiply_scaled_tiles<Math, 4, Vectors>(p, row, width, column, ahead);
    if (p.rows - row >= 2)
      row = multiply_scaled_tiles<Math, 2, Vectors>(p, row, width, column, ahead);
    if (row < p.rows) multiply_scaled_tiles<Math, 1, Vectors>(p, row, width, column, ahead);
    column += kColumns;
    if (column == width) return;
    p.columns -= kColumns;
    p.sums = static_cast<float*>(p.sums) + kColumns;
    if (p.addend) p.addend = static_cast<const float*>(p.addend) + kColumns;
    if (p.bias) p.bias += kColumns;
  }
  if constexpr (Vectors > 1) multiply_scaled_columns<Math, Vectors / 2>(p, width, column, ahead);
}

/// For WeightFormat::tile.
template <class Math>
void multiply_scaled_rows(const PanelProduct& p) {
  const int64_t tiles = pieces_for(p.rows, kTileRows), lane_rows = Math::lane_rows(*p.step);
  // Several tiles bring the next panel in between them. One runs ahead of itself.
  const std::byte* ahead = tiles > 1 && p.upcoming ? p.upcoming : p.b + kReadAhead;
  const int64_t width = pieces_for(p.columns, kLanes) * kLanes,
                pace = p.b_stride / (lane_rows * tiles);
  // Shallow steps add to the totals so often that those need registers, which halves the tile.
  if constexpr (Math::kHasShallowSteps && kPanelVectors >= 4) {
    if (p.rows > 2)
      return multiply_scaled_columns<Math, kPanelVectors / 2>(p, width, 0, {ahead, pace / 2 + 1});
  }
  multiply_scaled_columns<Math, kPanelVectors>(p, width, 0, {ahead, pace});
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
