// Weights of 4 or 8 bits, with a scale and a zero point for each block of each column. Rows and
// sums are float32.
//
// A step is a block. In a panel it is a row of scales; a row of zero points, unless all are in the
// middle of the range; and rows of 32-bit lanes, each with a column's next 32 / Bits weights.
#include <cmath>

#include "runtime/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/product/formats/block_quantized.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/product/formats/tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

// Memory is read this many bytes ahead.
constexpr int64_t kReadAhead = 2048;

template <int Bits>
struct Blocks {
  static constexpr int kPerLane = 32 / Bits;
  static constexpr float kMiddle = 1 << (Bits - 1);

  static bool suits(const WeightMatrix& w) {
    return w.block_size && w.bits == Bits && w.block_size % kPerLane == 0 &&
           (w.taps == 1 || w.depth / w.taps % w.block_size == 0);
  }

  // A row's step is its elements, each times compensation(), and then their plain sum.
  static Step step(const WeightMatrix& w) {
    bool has_zeros = w.zero_point(0) != kMiddle;
    for (int64_t i = 1; !has_zeros && i < w.zero_points.size(); ++i)
      has_zeros = w.zero_point(i) != kMiddle;
    return {w.block_size, 4 * (w.block_size + 1), 4 * (1 + has_zeros + w.block_size / kPerLane)};
  }

  static bool has_zeros(const Step& step) {
    return step.column_bytes > 4 * (1 + step.depth / kPerLane);
  }

  static void pack(const WeightMatrix& w, const Step& step, Range depths, Range columns,
                   std::byte* panel) {
    const int64_t width = whole_vectors(columns.size()), lanes = step.depth / kPerLane;
    const int64_t blocks = pieces_for(w.depth, step.depth);
    for (int64_t block = depths.begin / step.depth; block * step.depth < depths.end; ++block) {
      if (width != columns.size()) std::fill_n(panel, width * step.column_bytes, std::byte{});
      auto* scales = reinterpret_cast<float*>(panel);
      for (int64_t j = 0; j < columns.size(); ++j) {
        const int64_t index = (columns.begin + j) * blocks + block;
        scales[j] = w.scales.data<float>()[index];
        if (has_zeros(step)) scales[width + j] = w.zero_point(index);
      }
      transpose(w.values.at<uint8_t>(4 * block * lanes, columns.begin), w.values.column_stride / 4,
                scales + (1 + has_zeros(step)) * width, width, columns.size(), lanes);
      panel += width * step.column_bytes;
    }
  }

  // A lane's weights are masked where they lie, and so come out too large by a power of two: except
  // the last, which has to be shifted. This factor makes up for it.
  static constexpr float compensation(int position) {
    return position == kPerLane - 1 ? 1 : 1.0f / static_cast<float>(1 << position * Bits);
  }

  static HWY_INLINE Vec weights_in_place(VecOf<uint32_t> lanes, int position) {
    const auto mask = hn::Set(hn::RebindToUnsigned<Tag>(), ((1u << Bits) - 1) << position * Bits);
    const auto bits =
        position == kPerLane - 1 ? hn::ShiftRight<32 - Bits>(lanes) : hn::And(lanes, mask);
    return hn::ConvertTo(kTag, hn::BitCast(kIntTag, bits));
  }

  // Declines if a sum is not finite: taking the zero points out would turn an infinity into NaN.
  static bool prepare_rows(const MatrixView& a, int64_t rows, int64_t depth, const Step& step,
                           std::byte* result, int64_t stride) {
    if (a.column_stride != 1) return false;
    float factors[kLanes + kPerLane];
    for (int i = 0; i < kLanes + kPerLane; ++i) factors[i] = compensation(i % kPerLane);
    for (int64_t row = 0; row < rows; ++row) {
      auto* to = reinterpret_cast<float*>(result + row * stride);
      for (int64_t first = 0; first < depth; first += step.depth, to += step.depth + 1) {
        const int64_t count = std::min(step.depth, depth - first);
        Vec sums = hn::Zero(kTag);
        for_each_vector(count, [&](int64_t k, int64_t lanes) HWY_ATTR {
          const Vec x = load(a.at<float>(row, first) + k, lanes);
          store(hn::Mul(x, load(factors + k % kPerLane)), to + k, lanes);
          sums = hn::Add(sums, x);
        });
        std::fill(to + count, to + step.depth, 0.0f);
        to[step.depth] = hn::ReduceSum(kTag, sums);
        if (!std::isfinite(to[step.depth])) return false;
      }
    }
    return true;
  }

  template <int Vectors>
  static HWY_INLINE void multiply_row(const PanelProduct& p, int64_t row) {
    constexpr int64_t kWidth = Vectors * kLanes;
    const int64_t depth = p.step->depth;
    const bool reads_zeros = has_zeros(*p.step);
    const auto* a = reinterpret_cast<const float*>(p.a_rows[row] + *p.segment_offsets);
    const auto* b = reinterpret_cast<const uint32_t*>(p.b);
    Vec totals[1][Vectors];
    PLAIT_UNROLLED
    for (Vec& total : totals[0]) total = hn::Zero(kTag);
    for (int64_t block = 0; block < p.steps; ++block, ++a) {
      const auto* scales = reinterpret_cast<const float*>(b);
      b += (1 + reads_zeros) * kWidth;
      // Even and odd weights have their own sums, so that an addition need not wait for the last.
      Vec sums[2][Vectors];
      PLAIT_UNROLLED
      for (int v = 0; v < Vectors; ++v) {
        __builtin_prefetch(scales + v * kLanes + kReadAhead / 4);
        const Vec zero = reads_zeros ? load(scales + kWidth + v * kLanes) : splat(kMiddle);
        sums[0][v] = hn::Mul(zero, splat(-a[depth]));
        sums[1][v] = hn::Zero(kTag);
      }
      for (const float* end = a + depth; a < end; a += kPerLane, b += kWidth) {
        PLAIT_UNROLLED
        for (int v = 0; v < Vectors; ++v) {
          __builtin_prefetch(b + v * kLanes + kReadAhead / 4);
          const VecOf<uint32_t> lanes = load(b + v * kLanes);
          PLAIT_UNROLLED
          for (int i = 0; i < kPerLane; ++i)
            sums[i % 2][v] = hn::MulAdd(weights_in_place(lanes, i), splat(a[i]), sums[i % 2][v]);
        }
      }
      PLAIT_UNROLLED
      for (int v = 0; v < Vectors; ++v) {
        totals[0][v] =
            hn::MulAdd(hn::Add(sums[0][v], sums[1][v]), load(scales + v * kLanes), totals[0][v]);
      }
    }
    finish_tile<float>(totals, p, row, p.columns - (Vectors - 1) * kLanes);
  }

  template <int Vectors = kPanelVectors>
  static void tile(const PanelProduct& p) {
    if constexpr (Vectors > 1) {
      if (p.columns <= (Vectors - 1) * kLanes) return tile<Vectors - 1>(p);
    }
    for (int64_t row = 0; row < p.rows; ++row) multiply_row<Vectors>(p, row);
  }

  static void unpack(const std::byte* panel, const Step& step, int64_t steps, int64_t width,
                     float* to) {
    const bool reads_zeros = has_zeros(step);
    const int64_t depth = step.depth;
    const auto* from = reinterpret_cast<const uint32_t*>(panel);
    for (int64_t block = 0; block < steps; ++block) {
      const auto* scales = reinterpret_cast<const float*>(from);
      from += (1 + reads_zeros) * width;
      for (int64_t k = 0; k < depth; k += kPerLane, from += width, to += kPerLane * width) {
        for (int64_t j = 0; j < width; j += kLanes) {
          __builtin_prefetch(from + j + kReadAhead / 4);
          const VecOf<uint32_t> lanes = load(from + j);
          const Vec scale = load(scales + j);
          const Vec zero = reads_zeros ? load(scales + width + j) : splat(kMiddle);
          PLAIT_UNROLLED
          for (int i = 0; i < kPerLane; ++i) {
            const Vec centred =
                hn::MulSub(weights_in_place(lanes, i), splat(compensation(i)), zero);
            store(hn::Mul(centred, scale), to + i * width + j);
          }
        }
      }
    }
  }
};

template <int Bits>
constexpr WeightFormat kFormat{
    .name = Bits == 4 ? "4-bit blocks" : "8-bit blocks",
    .suits = Blocks<Bits>::suits,
    .step = Blocks<Bits>::step,
    .pack = Blocks<Bits>::pack,
    .row_type = DType::Undefined,
    .prepare_rows = Blocks<Bits>::prepare_rows,
    .tile = Blocks<Bits>::template tile<>,
    .unpack = Blocks<Bits>::unpack,
    .most_tile_rows = 2,
};

}  // namespace

const WeightFormat& blocks_of_4_bits_format() {
  return kFormat<4>;
}

const WeightFormat& blocks_of_8_bits_format() {
  return kFormat<8>;
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {
PLAIT_DISPATCH(const WeightFormat&, blocks_of_4_bits_format, (), ())
PLAIT_DISPATCH(const WeightFormat&, blocks_of_8_bits_format, (), ())
}  // namespace plait::cpu::simd
#endif
