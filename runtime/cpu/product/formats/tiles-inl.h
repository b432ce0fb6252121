// What the weight formats share: register tiles, for any format whose step fills one lane of a
// vector, and the packing of such steps.
#if defined(PLAIT_FORMATS_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_FORMATS_TILES_INL_H
#undef PLAIT_FORMATS_TILES_INL_H
#else
#define PLAIT_FORMATS_TILES_INL_H
#endif

#include <algorithm>

#include "ir/axes.h"
#include "runtime/cpu/product/weight_format.h"
#include "runtime/cpu/simd/matrices.h"
#include "runtime/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {

/// A tile that reads its weights only once asks for them this many bytes ahead.
constexpr int64_t kReadAhead = 2048;

/// The types of a tile: a step is a lane full of Row, and as many of Weight. A format derives its
/// `Math` from this, and adds mul_add(rows, weights, sums), which adds up each lane's products.
template <class RowType, class WeightType, class SumType>
struct LaneMath {
  using Row = RowType;
  using Weight = WeightType;
  using Sum = SumType;
  static constexpr int64_t kStepDepth = sizeof(Sum) / sizeof(Row);
  static constexpr hn::Rebind<Sum, Tag> kSumTag{};
  static constexpr hn::Repartition<Row, Tag> kRowTag{};
  static constexpr hn::Rebind<Weight, decltype(kRowTag)> kWeightTag{};
  using Rows = hn::Vec<decltype(kRowTag)>;
  using Weights = hn::Vec<decltype(kWeightTag)>;
  using Sums = VecOf<Sum>;

  static Step step(const WeightMatrix&) {
    return {kStepDepth, sizeof(Sum), kStepDepth * sizeof(Weight)};
  }

  /// For WeightFormat::pack. `convert` makes a Weight of each element, which it reads as a From.
  template <class From, class Convert>
  static void interleave(const MatrixView w, Range depths, Range columns, std::byte* panel,
                         const Convert convert) {
    // A few rows at a time suit the cache, whichever way the matrix lies.
    constexpr int64_t kRowsAtOnce = 8;
    const int64_t width = pieces_for(columns.size(), kLanes) * kLanes;
    std::fill_n(panel, pieces_for(depths.size(), kStepDepth) * kStepDepth * width * sizeof(Weight),
                std::byte{});
    for (int64_t top = depths.begin; top < depths.end; top += kRowsAtOnce) {
      const int64_t rows = std::min(kRowsAtOnce, depths.end - top);
      Weight* to = reinterpret_cast<Weight*>(panel) + (top - depths.begin) * width;
      for (int64_t j = columns.begin; j < columns.end; ++j, to += kStepDepth) {
        PLAIT_UNROLLED
        for (int64_t i = 0; i < kRowsAtOnce; ++i) {
          if (i < rows)
            to[i / kStepDepth * kStepDepth * width + i % kStepDepth] =
                convert(*w.at<From>(top + i, j));
        }
      }
    }
  }
};

// Without this, the compiler regroups sums of integers over several steps, and runs out of
// registers.
HWY_INLINE void keep_in_register([[maybe_unused]] VecOf<int32_t>& sum) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm volatile("" : "+v"(sum.raw));
#endif
}

HWY_INLINE void keep_in_register(Vec&) {}

// Adds the products of one step, which lies `offset` bytes into each row.
template <class Math, int Rows, int Vectors>
HWY_INLINE void add_outer_product(typename Math::Sums (&sums)[Rows][Vectors],
                                  const std::byte* const (&a)[Rows], int64_t offset,
                                  const std::byte* b) {
  const auto* weights = reinterpret_cast<const typename Math::Weight*>(b);
  typename Math::Weights b_row[Vectors];
  PLAIT_UNROLLED
  for (int v = 0; v < Vectors; ++v)
    b_row[v] = hn::LoadU(Math::kWeightTag, weights + v * kLanes * Math::kStepDepth);
  PLAIT_UNROLLED
  for (int i = 0; i < Rows; ++i) {
    typename Math::Sum lane;
    hwy::CopyBytes<sizeof(lane)>(a[i] + offset, &lane);
    const auto a_step = hn::BitCast(Math::kRowTag, hn::Set(Math::kSumTag, lane));
    PLAIT_UNROLLED
    for (int v = 0; v < Vectors; ++v) {
      sums[i][v] = Math::mul_add(a_step, b_row[v], sums[i][v]);
      keep_in_register(sums[i][v]);
    }
  }
}

// Without the barrier, the compiler works out the address of each of a tile's vectors beforehand,
// which takes longer than a shallow product.
template <class T>
HWY_INLINE void step_down(T*& row, int64_t stride) {
  row += stride;
  asm("" : "+r"(row));
}

// Writes the sums out. `last_lanes` is the width of the last vector of each row.
template <class Sum, int Rows, int Vectors>
HWY_INLINE void finish_tile(VecOf<Sum> (&sums)[Rows][Vectors], const PanelProduct& p, int64_t row,
                            int64_t last_lanes) {
  constexpr bool kAreFloats = std::is_same_v<Sum, float>;
  const auto lanes = [=](int v) { return v == Vectors - 1 ? last_lanes : kLanes; };
  const int64_t stride = p.sums_stride;
  if constexpr (kAreFloats) {
    const Vec alpha = splat(p.alpha);
    PLAIT_UNROLLED
    for (int v = 0; v < Vectors; ++v) {
      const Vec bias = p.bias ? load(p.bias + v * kLanes, lanes(v)) : hn::Zero(kTag);
      PLAIT_UNROLLED
      for (int i = 0; i < Rows; ++i) sums[i][v] = hn::MulAdd(sums[i][v], alpha, bias);
    }
  }
  if (p.addend) {
    const Sum* addend = static_cast<const Sum*>(p.addend) + row * stride;
    PLAIT_UNROLLED
    for (int i = 0; i < Rows; ++i, step_down(addend, stride)) {
      PLAIT_UNROLLED
      for (int v = 0; v < Vectors; ++v)
        sums[i][v] = hn::Add(sums[i][v], load(addend + v * kLanes, lanes(v)));
    }
  }
  if constexpr (kAreFloats) {
    if (p.clamps) {
      const Vec low = splat(p.low), high = splat(p.high);
      PLAIT_UNROLLED
      for (int i = 0; i < Rows; ++i) {
        PLAIT_UNROLLED
        for (int v = 0; v < Vectors; ++v) sums[i][v] = at_most(at_least(sums[i][v], low), high);
      }
    }
  }
  Sum* to = static_cast<Sum*>(p.sums) + row * stride;
  PLAIT_UNROLLED
  for (int i = 0; i < Rows; ++i, step_down(to, stride)) {
    PLAIT_UNROLLED
    for (int v = 0; v < Vectors; ++v) store(sums[i][v], to + v * kLanes, lanes(v));
  }
}

// Reads ahead through the next panel, at a pace that reaches its end with the last tile.
struct Prefetcher {
  const std::byte* next;
  int64_t pace;
};

// The rows from `begin` to `end`, which are a whole number of tiles.
template <class Math, int Rows, int Vectors>
HWY_NOINLINE void multiply_tiles(const PanelProduct& p, int64_t begin, int64_t end,
                                 Prefetcher& prefetcher) {
  using Sum = typename Math::Sum;
  constexpr int64_t kStepBytes = sizeof(Sum);
  // With few sums, each addition would wait for the last: so even and odd steps get their own.
  constexpr bool kTwoChains = Rows * Vectors <= 4;
  const int64_t b_stride = p.b_stride, steps = p.steps, pace = prefetcher.pace;
  const int64_t last_lanes = p.columns - (Vectors - 1) * kLanes;
  const Sum* first_read =
      static_cast<const Sum*>(p.addend ? p.addend : p.sums) + begin * p.sums_stride;
  const std::byte* ahead = prefetcher.next;
  for (int64_t row = begin; row < end; row += Rows) {
    typename Math::Sums sums[Rows][Vectors], odd_sums[Rows][Vectors];
    const std::byte* a[Rows];
    PLAIT_UNROLLED
    for (int i = 0; i < Rows; ++i) {
      a[i] = p.a_rows[row + i];
      PLAIT_UNROLLED
      for (int v = 0; v < Vectors; ++v) sums[i][v] = odd_sums[i][v] = hn::Zero(Math::kSumTag);
      // Integer sums wait for their epilogue in memory that is in the cache already.
      if constexpr (std::is_same_v<Sum, float>) {
        PLAIT_UNROLLED
        for (int column = 0; column < Vectors * kLanes; column += 16)
          __builtin_prefetch(first_read + column);
        step_down(first_read, p.sums_stride);
      }
    }
    const std::byte* b = p.b;
    for (int64_t segment = 0; segment < p.segments; ++segment) {
      int64_t at = p.segment_offsets[segment];
      const int64_t last = at + (steps - 1) * kStepBytes;
      for (; at < last; at += 2 * kStepBytes, b += 2 * b_stride, ahead += pace) {
        __builtin_prefetch(ahead, 0, 2);
        add_outer_product<Math>(sums, a, at, b);
        add_outer_product<Math>(kTwoChains ? odd_sums : sums, a, at + kStepBytes, b + b_stride);
      }
      if (at == last) {
        add_outer_product<Math>(sums, a, at, b);
        b += b_stride;
      }
    }
    PLAIT_UNROLLED
    for (int i = 0; kTwoChains && i < Rows; ++i) {
      PLAIT_UNROLLED
      for (int v = 0; v < Vectors; ++v) sums[i][v] = hn::Add(sums[i][v], odd_sums[i][v]);
    }
    if (last_lanes == kLanes) {
      finish_tile<Sum>(sums, p, row, kLanes);
    } else {
      finish_tile<Sum>(sums, p, row, last_lanes);
    }
  }
  prefetcher.next = ahead;
}

/// For WeightFormat::tile.
template <class Math, int Vectors = kPanelVectors>
void multiply_rows(const PanelProduct& p) {
  if constexpr (Vectors > 1) {
    if (p.columns <= (Vectors - 1) * kLanes) return multiply_rows<Math, Vectors - 1>(p);
  }
  using Tiles = void (*)(const PanelProduct&, int64_t, int64_t, Prefetcher&);
  static constexpr Tiles kByRows[] = {nullptr,
                                      multiply_tiles<Math, 1, Vectors>,
                                      multiply_tiles<Math, 2, Vectors>,
                                      multiply_tiles<Math, 3, Vectors>,
                                      multiply_tiles<Math, 4, Vectors>,
                                      multiply_tiles<Math, 5, Vectors>,
                                      multiply_tiles<Math, 6, Vectors>};
  // The rows are shared out evenly, since a last tile of one or two would leave the CPU half idle.
  const auto rows = static_cast<uint32_t>(p.rows);
  const uint32_t tiles = (rows + kTileRows - 1) / kTileRows;
  const uint32_t height = rows / tiles, in_taller_tiles = rows % tiles * (height + 1);
  const auto two_steps = static_cast<uint32_t>(2 * p.upcoming_stride);
  // A single tile reads memory as fast as it comes, and the hardware's prefetcher does better.
  const bool reads_ahead = p.upcoming && tiles > 1;
  Prefetcher prefetcher{reads_ahead ? p.upcoming : p.b,
                        reads_ahead ? (two_steps + tiles - 1) / tiles : 0};
  if (in_taller_tiles) kByRows[height + 1](p, 0, in_taller_tiles, prefetcher);
  kByRows[height](p, in_taller_tiles, rows, prefetcher);
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
