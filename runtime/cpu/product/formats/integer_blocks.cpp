// Block-quantised weights against rows that are rounded to 8 bits, with a scale for each of the
// same blocks. The weights lie as for float rows, and a block's sums are exact on every CPU.
#define PLAIT_EXTRA_TARGETS HWY_AVX3_DL
#include <bit>
#include <cmath>

#include "runtime/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/product/formats/integer_blocks.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/product/formats/blocks-inl.h"
#include "runtime/cpu/product/formats/scaled_tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr hn::Repartition<uint8_t, Tag> kBytes;
constexpr hn::Repartition<int8_t, Tag> kSignedBytes;
constexpr hn::Repartition<int16_t, Tag> kShorts;
using Ints = VecOf<int32_t>;

/// What follows the signed bytes of a row's block.
struct RowTerms {
  float scale;
  /// What the sums start from, if the zero points are in the middle of the range.
  int32_t start;
  /// Minus the sum of the bytes, which is what each further unit of a zero point adds.
  float per_zero;
};

// Combines each of `Count` vectors into kLanes / Count neighbouring lanes of one.
template <int Count, class Combine>
HWY_INLINE Ints folded(const Ints* vectors, Combine combine) {
  if constexpr (Count == 1) {
    return vectors[0];
  } else {
    const Ints low = folded<Count / 2>(vectors, combine);
    const Ints high = folded<Count / 2>(vectors + Count / 2, combine);
    return combine(hn::ConcatEven(kIntTag, high, low), hn::ConcatOdd(kIntTag, high, low));
  }
}

// Up to kLanes blocks, so that each has a lane for its range and its sum.
template <int Bits>
HWY_INLINE bool prepare_blocks(const float* x, int64_t count, const Step step, std::byte* to) {
  constexpr float kGreatest = 127, kLeastRange = 1e-30f;
  const int64_t block = step.depth, blocks = pieces_for(count, block);
  Ints parts[kLanes];
  // Sizes are in the order of their bits, with infinity and NaN last.
  for (int64_t i = 0; i < kLanes; ++i) {
    Ints top = hn::BitCast(kIntTag, splat(kLeastRange));
    const int64_t terms = std::clamp<int64_t>(count - i * block, 0, block);
    for_each_vector(terms, [&](int64_t j, int64_t lanes) HWY_ATTR {
      top = hn::Max(top, hn::BitCast(kIntTag, hn::Abs(load(x + i * block + j, lanes))));
    });
    parts[i] = top;
  }
  const Vec ranges = hn::BitCast(
      kTag, folded<kLanes>(parts, [](Ints a, Ints b) HWY_ATTR { return hn::Max(a, b); }));
  if (!hn::AllTrue(kTag, hn::Lt(ranges, splat(INFINITY)))) return false;
  float factors[kLanes], scales[kLanes];
  store(hn::Div(splat(kGreatest), ranges), factors);
  store(hn::Div(ranges, splat(kGreatest)), scales);

  for (int64_t i = 0; i < blocks; ++i) {
    auto* bytes = reinterpret_cast<int8_t*>(to + i * step.row_bytes);
    const int64_t terms = std::min(block, count - i * block);
    if (terms < block) std::fill_n(bytes, block, 0);
    const Vec factor = splat(factors[i]);
    Ints sum = hn::Zero(kIntTag);
    for_each_vector(terms, [&](int64_t j, int64_t lanes) HWY_ATTR {
      const Ints whole = nearest_integers(load(x + i * block + j, lanes), factor);
      store(hn::DemoteTo(hn::Rebind<int8_t, Tag>(), whole), bytes + j);
      sum = hn::Add(sum, whole);
    });
    parts[i] = sum;
  }
  int32_t sums[kLanes];
  store(folded<kLanes>(parts, [](Ints a, Ints b) HWY_ATTR { return hn::Add(a, b); }), sums);
  for (int64_t i = 0; i < blocks; ++i) {
    auto* terms = reinterpret_cast<RowTerms*>(to + i * step.row_bytes + block);
    terms->scale = scales[i];
    terms->start = -sums[i] * (1 << (Bits - 1));
    terms->per_zero = static_cast<float>(-sums[i]);
  }
  return true;
}

// Declines what is not finite.
template <int Bits>
bool prepare_rows(const MatrixView& a, int64_t rows, int64_t depth, const Step& step,
                  std::byte* result, int64_t stride) {
  if (a.column_stride != 1) return false;
  const int64_t at_once = kLanes * step.depth;
  for (int64_t row = 0; row < rows; ++row) {
    std::byte* to = result + row * stride;
    for (int64_t k = 0; k < depth; k += at_once, to += kLanes * step.row_bytes) {
      if (!prepare_blocks<Bits>(a.at<float>(row, k), std::min(at_once, depth - k), step, to))
        return false;
    }
  }
  return true;
}

// With `HasQuads`, one instruction adds four products of bytes to 32 bits. Without, it adds two in
// 16 bits: then weights are taken 4 bits at a time, and eight such pairs cannot overflow.
// A `BlockSize` other than 0 is the step's depth.
template <int Bits, bool HasQuads, int BlockSize>
struct Math {
  static constexpr bool kHasShallowSteps = true;
  static int64_t lane_rows(const Step& step) { return step.depth * Bits / 32; }

  enum Part { Whole, LowHalves, HighHalves };

  // Adds the products of a row of lanes and the four bytes at `offset` of each row.
  template <Part kPart, int Rows, int Vectors>
  static HWY_INLINE void add_products(Ints (&sums)[Rows][Vectors],
                                      const ScaledTile<Rows, Vectors>& tile, const uint32_t* lanes,
                                      int64_t offset) {
    hn::Vec<decltype(kBytes)> weights[Vectors];
    PLAIT_UNROLLED
    for (int v = 0; v < Vectors; ++v) {
      VecOf<uint32_t> bits = load(lanes + v * kLanes);
      if (kPart == HighHalves) bits = hn::ShiftRight<4>(bits);
      if (kPart != Whole) bits = hn::And(bits, hn::Set(hn::RebindToUnsigned<Tag>(), 0x0f0f0f0f));
      weights[v] = hn::BitCast(kBytes, bits);
    }
    PLAIT_UNROLLED
    for (int i = 0; i < Rows; ++i) {
      const auto x = hn::BitCast(kSignedBytes, tile.template broadcast<int32_t>(i, offset));
      PLAIT_UNROLLED
      for (int v = 0; v < Vectors; ++v) {
        if constexpr (HasQuads) {
          sums[i][v] = add_quads(weights[v], x, sums[i][v]);
        } else {
          const auto pairs = hn::SatWidenMulPairwiseAdd(kShorts, weights[v], x);
          sums[i][v] = hn::BitCast(kIntTag, hn::Add(hn::BitCast(kShorts, sums[i][v]), pairs));
        }
        keep_in_register(sums[i][v]);
      }
    }
    // The other halves are loaded again, for want of registers.
    if constexpr (!ScaledTile<Rows, Vectors>::kHoldsTotals) asm volatile("" ::: "memory");
  }

  // Adds so many rows of lanes of the block, from the `first` on, to the totals. Of 8-bit weights,
  // it takes `kPart`. Whatever comes first also takes the zero points out.
  template <Part kPart, int Rows, int Vectors>
  static HWY_INLINE void add_run(ScaledTile<Rows, Vectors>& tile, int64_t first, int64_t count) {
    const PackedBlock block(tile.b, tile.step, tile.width);
    const bool is_first = first == 0 && kPart != HighHalves;
    const int64_t terms = BlockSize ? BlockSize : tile.step.depth;
    const auto start = [&](int i) HWY_ATTR {
      return tile.template broadcast<int32_t>(i, terms + offsetof(RowTerms, start));
    };
    Ints sums[Rows][Vectors];
    PLAIT_UNROLLED
    for (int i = 0; i < Rows; ++i) {
      PLAIT_UNROLLED
      for (int v = 0; v < Vectors; ++v) sums[i][v] = HasQuads ? start(i) : hn::Zero(kIntTag);
    }
    const uint32_t* lanes = block.lanes + first * tile.width + tile.column;
    const int64_t offset = first * (32 / Bits);
    const auto add_lane_row = [&](int64_t row) HWY_ATTR __attribute__((always_inline)) {
      if (kPart != HighHalves) tile.read_ahead();
      const uint32_t* some = lanes + row * tile.width;
      add_products<Bits == 4 ? LowHalves : kPart>(sums, tile, some, offset + row * (32 / Bits));
      if (Bits == 4) add_products<HighHalves>(sums, tile, some, offset + row * 8 + 4);
    };
    if constexpr (BlockSize == 32) {
      PLAIT_UNROLLED
      for (int row = 0; row < Bits; ++row) add_lane_row(row);
    } else {
      int64_t row = 0;
      do add_lane_row(row);
      while (++row < count);
    }

    const bool takes_zeros = tile.step.has_zeros && is_first;
    PLAIT_UNROLLED
    for (int v = 0; v < Vectors; ++v) {
      const Vec scales = block.scales(tile.column + v * kLanes);
      PLAIT_UNROLLED
      for (int i = 0; i < Rows; ++i) {
        Ints sum = sums[i][v];
        if constexpr (!HasQuads) {
          sum = hn::WidenMulPairwiseAdd(kIntTag, hn::BitCast(kShorts, sum),
                                        hn::Set(kShorts, kPart == HighHalves ? 16 : 1));
          if (is_first) sum = hn::Add(sum, start(i));
        }
        tile.add(i, v, hn::ConvertTo(kTag, sum), scales, tile.template broadcast<float>(i, terms));
      }
    }
    if (takes_zeros) take_out_zeros(tile, block);
  }

  template <int Rows, int Vectors>
  static HWY_INLINE void take_out_zeros(ScaledTile<Rows, Vectors>& tile, const PackedBlock& block) {
    const int64_t terms = tile.step.depth;
    Vec factors[Rows];
    PLAIT_UNROLLED
    for (int i = 0; i < Rows; ++i) {
      factors[i] = hn::Mul(tile.template broadcast<float>(i, terms + offsetof(RowTerms, per_zero)),
                           tile.template broadcast<float>(i, terms));
    }
    PLAIT_UNROLLED
    for (int v = 0; v < Vectors; ++v) {
      const int64_t column = tile.column + v * kLanes;
      const Vec excess = hn::Sub(block.zeros(column), splat(1 << (Bits - 1)));
      const Vec scales = block.scales(column);
      PLAIT_UNROLLED
      for (int i = 0; i < Rows; ++i) tile.add(i, v, excess, scales, factors[i]);
    }
  }

  template <int Rows, int Vectors>
  static HWY_INLINE void add_step(ScaledTile<Rows, Vectors>& tile) {
    const int64_t count = static_cast<uint64_t>(tile.step.depth) / (32 / Bits);
    if constexpr (HasQuads) {
      add_run<Whole>(tile, 0, count);
    } else if constexpr (BlockSize == 32 && Bits == 4) {
      add_run<LowHalves>(tile, 0, count);
    } else {
      for (int64_t first = 0; first < count; first += Bits) {  // 32 terms
        add_run<LowHalves>(tile, first, std::min<int64_t>(Bits, count - first));
        if (Bits == 8) add_run<HighHalves>(tile, first, std::min<int64_t>(Bits, count - first));
      }
    }
  }
};

// The usual block is so shallow that a loop over it costs a third of the time.
template <int Bits, bool HasQuads>
void multiply_blocks(const PanelProduct& p) {
  if constexpr (Bits == 4) {
    if (p.step->depth == 32) return multiply_scaled_rows<Math<Bits, HasQuads, 32>>(p);
  }
  multiply_scaled_rows<Math<Bits, HasQuads, 0>>(p);
}

template <int Bits>
const WeightFormat& float_rows_format() {
  return Bits == 4 ? simd::blocks_of_4_bits_format() : simd::blocks_of_8_bits_format();
}

template <int Bits>
WeightFormat make_format() {
  WeightFormat format = float_rows_format<Bits>();
  format.name = Bits == 4 ? "4-bit blocks by int8" : "8-bit blocks by int8";
  format.suits = [](const WeightMatrix& w) {
    return w.precision == DType::Int8 && w.block_size % 16 == 0 &&
           float_rows_format<Bits>().suits(w);
  };
  format.step = [](const WeightMatrix& w) {
    Step step = float_rows_format<Bits>().step(w);
    step.row_bytes = step.depth + sizeof(RowTerms);
    return step;
  };
  format.prepare_rows = prepare_rows<Bits>;
  format.tile = multiply_blocks<Bits, kHasVnni>;
#if HWY_TARGET == HWY_AVX2
  if (has_avx_vnni()) format.tile = multiply_blocks<Bits, true>;
#endif
  format.most_tile_rows = INT64_MAX;
  return format;
}

}  // namespace

const WeightFormat& integer_blocks_of_4_bits_format() {
  static const WeightFormat format = make_format<4>();
  return format;
}

const WeightFormat& integer_blocks_of_8_bits_format() {
  static const WeightFormat format = make_format<8>();
  return format;
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {
PLAIT_DISPATCH(const WeightFormat&, integer_blocks_of_4_bits_format, (), ())
PLAIT_DISPATCH(const WeightFormat&, integer_blocks_of_8_bits_format, (), ())
}  // namespace plait::cpu::simd
#endif
