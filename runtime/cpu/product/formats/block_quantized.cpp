// Weights of 4 or 8 bits, with a scale and a zero point for each block of each column: see
// blocks-inl.h. Rows and sums are float32.
#include <cmath>

#include "runtime/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/product/formats/block_quantized.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/product/formats/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

template <class Narrow>
bool holds_exactly(const Tensor& numbers) {
  if (numbers.size() == 0) return true;
  const float* x = numbers.data<float>();
  auto is_exact = hn::FirstN(kTag, kLanes);
  for_each_vector(numbers.size(), [&](int64_t i, int64_t lanes) HWY_ATTR {
    const Vec some = load(x + i, lanes);
    const Vec again = hn::PromoteTo(kTag, hn::DemoteTo(hn::Rebind<Narrow, Tag>(), some));
    is_exact = hn::And(is_exact, hn::Eq(some, again));
  });
  return hn::AllTrue(kTag, is_exact);
}

// The scales of a model that was trained in 16 bits often fit 16 bits, whatever type the file has.
DType narrowest_exact_type(const WeightMatrix& w) {
  using hwy::bfloat16_t, hwy::float16_t;
  if (holds_exactly<bfloat16_t>(w.scales) && holds_exactly<bfloat16_t>(w.zero_points))
    return DType::BFloat16;
  const bool fits = holds_exactly<float16_t>(w.scales) && holds_exactly<float16_t>(w.zero_points);
  return fits ? DType::Float16 : DType::Float32;
}

// Writes number(j) for each column, and returns the end of the row.
template <class Number>
std::byte* write_row(std::byte* to, DType type, int64_t columns, int64_t width, Number number) {
  HWY_ALIGN float row[kPanelVectors * kLanes] = {};
  for (int64_t j = 0; j < columns; ++j) row[j] = number(j);
  for (int64_t j = 0; j < width; j += kLanes) {
    const auto write = [&]<class T>(T* narrow) HWY_ATTR {
      store(hn::DemoteTo(hn::Rebind<T, Tag>(), load(row + j)), narrow + j);
    };
    if (type == DType::Float32) store(load(row + j), reinterpret_cast<float*>(to) + j);
    if (type == DType::BFloat16) write(reinterpret_cast<hwy::bfloat16_t*>(to));
    if (type == DType::Float16) write(reinterpret_cast<hwy::float16_t*>(to));
  }
  return to + width * size_of(type);
}

// Exchanges the bits of the mask with those that lie `Distance` higher.
template <int Distance>
HWY_INLINE VecOf<uint32_t> exchange(VecOf<uint32_t> x, uint32_t mask) {
  const auto differ =
      hn::And(hn::Xor(x, hn::ShiftRight<Distance>(x)), hn::Set(hn::RebindToUnsigned<Tag>(), mask));
  return hn::Xor3(x, differ, hn::ShiftLeft<Distance>(differ));
}

template <int Bits>
struct Blocks {
  static constexpr int kPerLane = 32 / Bits;
  static constexpr float kMiddle = 1 << (Bits - 1);

  static bool suits(const WeightMatrix& w) {
    return w.block_size && w.bits == Bits && w.block_size % kPerLane == 0 && w.taps == 1;
  }

  // A row's step is its elements, each times compensation(), and then their plain sum.
  static Step step(const WeightMatrix& w) {
    bool has_zeros = w.zero_point(0) != kMiddle;
    for (int64_t i = 1; !has_zeros && i < w.zero_points.size(); ++i)
      has_zeros = w.zero_point(i) != kMiddle;
    const DType type = narrowest_exact_type(w);
    const int64_t header = (1 + has_zeros) * static_cast<int64_t>(size_of(type));
    return {w.block_size, 4 * (w.block_size + 1), header + w.block_size * Bits / 8, type,
            has_zeros};
  }

  static void pack(const WeightMatrix& w, const Step& step, Range depths, Range columns,
                   std::byte* panel) {
    const int64_t count = columns.size(), width = whole_vectors(count);
    const int64_t blocks = pieces_for(w.depth, step.depth), rows = step.depth / kPerLane;
    for (int64_t block = depths.begin / step.depth; block * step.depth < depths.end; ++block) {
      const int64_t first = columns.begin * blocks + block;
      const float* scales = w.scales.data<float>() + first;
      panel = write_row(panel, step.scale_type, count, width,
                        [&](int64_t j) { return scales[j * blocks]; });
      if (step.has_zeros) {
        panel = write_row(panel, step.scale_type, count, width,
                          [&](int64_t j) { return w.zero_point(first + j * blocks); });
      }
      auto* lanes = reinterpret_cast<uint32_t*>(panel);
      if (width != count) std::fill_n(lanes, rows * width, 0);
      transpose(w.values.at<uint8_t>(4 * block * rows, columns.begin), w.values.column_stride / 4,
                lanes, width, count, rows);
      for (int64_t i = 0; Bits == 4 && i < rows * width; i += kLanes)
        store(exchange<4>(exchange<8>(load(lanes + i), 0x0000ff00), 0x00f000f0), lanes + i);
      panel += 4 * rows * width;
    }
  }

  /// Where the lane's weight i starts.
  static constexpr int first_bit(int i) { return i % 4 * 8 + i / 4 * 4; }

  // A lane's weights are masked where they lie, and so come out too large by a power of two: except
  // the last, which has to be shifted. This factor makes up for it.
  static constexpr float compensation(int i) {
    return i == kPerLane - 1 ? 1 : 1.0f / static_cast<float>(1 << first_bit(i));
  }

  static HWY_INLINE Vec weights_in_place(VecOf<uint32_t> lanes, int i) {
    const auto mask = hn::Set(hn::RebindToUnsigned<Tag>(), ((1u << Bits) - 1) << first_bit(i));
    const auto bits = i == kPerLane - 1 ? hn::ShiftRight<32 - Bits>(lanes) : hn::And(lanes, mask);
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
    const Step step = *p.step;
    const int64_t depth = step.depth;
    const auto* a = reinterpret_cast<const float*>(p.a_rows[row] + *p.segment_offsets);
    Vec totals[1][Vectors];
    PLAIT_UNROLLED
    for (Vec& total : totals[0]) total = hn::Zero(kTag);
    for (int64_t s = 0; s < p.steps; ++s, ++a) {
      const PackedBlock block(p.b + s * p.b_stride, step, kWidth);
      const uint32_t* b = block.lanes;
      // Even and odd weights have their own sums, so that an addition need not wait for the last.
      Vec sums[2][Vectors];
      PLAIT_UNROLLED
      for (int v = 0; v < Vectors; ++v) {
        __builtin_prefetch(block.start + 4 * v * kLanes + kReadAhead);
        const Vec zero = step.has_zeros ? block.zeros(v * kLanes) : splat(kMiddle);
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
            hn::MulAdd(hn::Add(sums[0][v], sums[1][v]), block.scales(v * kLanes), totals[0][v]);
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
    const int64_t depth = step.depth;
    for (int64_t s = 0; s < steps; ++s, to += depth * width) {
      const PackedBlock block(panel + s * width * step.column_bytes, step, width);
      for (int64_t j = 0; j < width; j += kLanes) {
        const Vec scale = block.scales(j), zero = step.has_zeros ? block.zeros(j) : splat(kMiddle);
        const uint32_t* from = block.lanes + j;
        for (int64_t k = 0; k < depth; k += kPerLane, from += width) {
          __builtin_prefetch(from + kReadAhead / 4);
          const VecOf<uint32_t> lanes = load(from);
          PLAIT_UNROLLED
          for (int i = 0; i < kPerLane; ++i) {
            const Vec centred =
                hn::MulSub(weights_in_place(lanes, i), splat(compensation(i)), zero);
            store(hn::Mul(centred, scale), to + (k + i) * width + j);
          }
        }
      }
    }
  }

  static void unpack_column(const std::byte* panel, const Step& step, int64_t depth, int64_t width,
                            int64_t column, float* to) {
    const int64_t vector = column / kLanes * kLanes, lane = column - vector;
    for (int64_t first = 0; first < depth; first += step.depth) {
      const PackedBlock block(panel, step, width);
      const float scale = hn::ExtractLane(block.scales(vector), lane);
      const float zero = step.has_zeros ? hn::ExtractLane(block.zeros(vector), lane) : kMiddle;
      const auto count = static_cast<uint32_t>(std::min(step.depth, depth - first));
      for (uint32_t k = 0; k < count; ++k) {
        const uint32_t bits = block.lanes[k / kPerLane * width + column] >> first_bit(k % kPerLane);
        to[first + k] = (static_cast<float>(bits % (1 << Bits)) - zero) * scale;
      }
      panel += width * step.column_bytes;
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
    .unpack_column = Blocks<Bits>::unpack_column,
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
