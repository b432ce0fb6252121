// Float32 operands that are rounded to 16-bit integers, with a scale for each step of a row and of
// a column. The scales bound the L2 norms of the whole numbers, so that by Cauchy-Schwarz no sum
// leaves 32 bits. In either operand, a step is lanes of two neighbours in depth, then its scale.
#define PLAIT_EXTRA_TARGETS HWY_AVX3_DL
#include <atomic>
#include <bit>
#include <cmath>

#include "base/parallel.h"
#include "runtime/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/product/formats/int16.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/product/formats/scaled_tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

// The error grows as the root of a step's depth, and the scales cost more in a shallow one.
constexpr int64_t kDeepestStep = 256, kLeastDepth = 16;
// Rounding adds at most sqrt(kDeepestStep) to a norm, and the product of the two stays below 2^31.
// A row's norm is so small that each element fits, which spares looking for the largest.
constexpr float kRowNorm = 32700, kColumnNorm = 65400, kLargestElement = 32767;
// Between these sizes, a sum of squares neither underflows nor overflows.
constexpr float kLeastSquared = 1e-15f, kMostSquared = 1e15f;
// Between these, so do the scales. What is smaller becomes 0, and what is larger stays float32.
constexpr float kLeastSize = 1e-33f, kMostSize = 1e30f;

enum Operand { Row, Column };

// A lane at a time: what brings a step with this sum of squares and largest size to whole numbers.
// It is NaN if the step is not finite, or too large.
template <Operand kOperand>
HWY_INLINE Vec factor_for(Vec squares, Vec size) {
  const auto is_squared =
      hn::And(hn::Gt(size, splat(kLeastSquared)), hn::Lt(size, splat(kMostSquared)));
  size = hn::Max(size, splat(kLeastSize));
  const Vec norm = hn::IfThenElse(is_squared, hn::Sqrt(squares),
                                  hn::Mul(size, splat(std::sqrt(float{kDeepestStep}))));
  const Vec factor = hn::Min(hn::Div(splat(kOperand == Row ? kRowNorm : kColumnNorm), norm),
                             hn::Div(splat(kLargestElement), size));
  const auto fits = hn::AndNot(hn::IsNaN(squares), hn::Lt(size, splat(kMostSize)));
  return hn::IfThenElse(fits, factor, splat(NAN));
}

// A weight keeps its sign, however small it is, so that an infinity meets it as in float32.
template <Operand kOperand>
HWY_INLINE VecOf<int32_t> rounded(Vec x, Vec factor) {
  if constexpr (kOperand == Row) return nearest_integers(x, factor);
  const Vec least = hn::IfThenElseZero(hn::Ne(x, hn::Zero(kTag)), splat(1));
  return nearest_integers(hn::CopySignToAbs(hn::Max(hn::Mul(hn::Abs(x), factor), least), x),
                          splat(1));
}

template <Operand kOperand>
HWY_INLINE float factor_for(const float* x, int64_t terms) {
  Vec even = hn::Zero(kTag), odd = even, size = even;
  for_each_vector(terms, [&](int64_t k, int64_t lanes) HWY_ATTR {
    const Vec some = load(x + k, lanes);
    even = hn::MulAdd(some, some, even);
    std::swap(even, odd);
  });
  const float squares = hn::ReduceSum(kTag, hn::Add(even, odd));
  constexpr float kLeastSum = kLeastSquared * kLeastSquared * kDeepestStep;
  if (kOperand == Row && kLeastSum < squares && squares < kMostSquared * kMostSquared)
    return kRowNorm / std::sqrt(squares);
  for_each_vector(terms, [&](int64_t k, int64_t lanes)
                             HWY_ATTR { size = hn::Max(size, hn::Abs(load(x + k, lanes))); });
  return hn::GetLane(factor_for<kOperand>(splat(squares), hn::MaxOfLanes(kTag, size)));
}

// One step of so many lines of a matrix: `terms` elements of each, and then zeros.
struct Piece {
  MatrixView m;
  int64_t lines, terms, pairs;
};

constexpr int64_t kMostLines = 64;

// Where the lines are contiguous: to[i, s] is lane s of line i.
template <Operand kOperand>
bool round_along_lines(const Piece p, uint32_t* to, int64_t stride) {
  // A few at a time, so that no line waits for its own division.
  constexpr int64_t kAtOnce = 8;
  for (int64_t top = 0; top < p.lines; top += kAtOnce) {
    const int64_t count = std::min(kAtOnce, p.lines - top);
    float factors[kAtOnce];
    for (int64_t i = 0; i < count; ++i)
      factors[i] = factor_for<kOperand>(p.m.at<float>(top + i, 0), p.terms);
    for (int64_t i = 0; i < count; ++i, to += stride) {
      if (std::isnan(factors[i])) return false;
      const float* x = p.m.at<float>(top + i, 0);
      const Vec factor = splat(factors[i]);
      if (p.terms < 2 * p.pairs) std::fill_n(to, p.pairs, 0);
      for_each_vector(p.terms, [&](int64_t k, int64_t lanes) HWY_ATTR {
        const auto whole = rounded<kOperand>(load(x + k, lanes), factor);
        store(hn::DemoteTo(hn::Rebind<int16_t, Tag>(), whole), reinterpret_cast<int16_t*>(to) + k,
              lanes);
      });
      to[p.pairs] = std::bit_cast<uint32_t>(1 / factors[i]);
    }
  }
  return true;
}

// Where the lines lie side by side: to[s, i] is lane s of line i.
template <Operand kOperand>
bool round_across_lines(const Piece p, uint32_t* to, int64_t stride) {
  HWY_ALIGN float squares[kMostLines] = {}, sizes[kMostLines] = {}, factors[kMostLines];
  const auto term = [&](int64_t k, int64_t i, int64_t lanes) HWY_ATTR {
    return k < p.terms ? load(p.m.at<float>(0, k) + i, lanes) : hn::Zero(kTag);
  };
  for (int64_t k = 0; k < p.terms; k += 2) {
    for_each_vector(p.lines, [&](int64_t i, int64_t lanes) HWY_ATTR {
      const Vec x = term(k, i, lanes), y = term(k + 1, i, lanes);
      store(hn::Add(load(squares + i), hn::MulAdd(x, x, hn::Mul(y, y))), squares + i);
      store(hn::Max(load(sizes + i), hn::Max(hn::Abs(x), hn::Abs(y))), sizes + i);
    });
  }
  bool fits = true;
  for_each_vector(p.lines, [&](int64_t i, int64_t lanes) HWY_ATTR {
    const Vec factor = factor_for<kOperand>(load(squares + i), load(sizes + i));
    fits &= hn::AllFalse(kTag, hn::IsNaN(factor));
    store(factor, factors + i);
    store(hn::Div(splat(1), factor), reinterpret_cast<float*>(to) + p.pairs * stride + i, lanes);
  });
  for (int64_t pair = 0; fits && pair < p.pairs; ++pair, to += stride) {
    for_each_vector(p.lines, [&](int64_t i, int64_t lanes) HWY_ATTR {
      const auto low = rounded<kOperand>(term(2 * pair, i, lanes), load(factors + i));
      const auto high = rounded<kOperand>(term(2 * pair + 1, i, lanes), load(factors + i));
      store(hn::OrAnd(hn::ShiftLeft<16>(high), low, hn::Set(kIntTag, 0xffff)),
            reinterpret_cast<int32_t*>(to) + i, lanes);
    });
  }
  return fits;
}

// Rounds a matrix [lines, depth] to rows [lines, lanes], or to a panel [lanes, lines]. Where that
// is not how the matrix lies, rounding first leaves half as much to transpose.
template <Operand kOperand>
bool round_matrix(const MatrixView& m, int64_t lines, int64_t depth, const Step& step,
                  std::byte* result, int64_t stride) {
  const int64_t pairs = step.depth / 2, lanes = pairs + 1;
  const bool is_along = m.column_stride == 1;
  const auto round = is_along ? round_along_lines<kOperand> : round_across_lines<kOperand>;
  const int64_t at_once = is_along ? 16 : kMostLines;
  uint32_t turned[kMostLines * (kDeepestStep / 2 + 1)];
  for (int64_t top = 0; top < lines; top += at_once) {
    for (int64_t first = 0, lane = 0; first < depth; first += step.depth, lane += lanes) {
      const Piece piece{m.from(top, first), std::min(at_once, lines - top),
                        std::min(step.depth, depth - first), pairs};
      uint32_t* to = reinterpret_cast<uint32_t*>(result) +
                     (kOperand == Row ? top * stride + lane : lane * stride + top);
      const bool is_turned = is_along != (kOperand == Row);
      const int64_t turned_stride = is_along ? lanes : kMostLines;
      if (!round(piece, is_turned ? turned : to, is_turned ? turned_stride : stride)) return false;
      if (!is_turned) continue;
      is_along ? transpose(turned, turned_stride, to, stride, piece.lines, lanes)
               : transpose(turned, turned_stride, to, stride, lanes, piece.lines);
    }
  }
  return true;
}

// The fewest equal steps. Taps must be whole steps, to lie as they do in an image of floats.
Step step_of(const WeightMatrix& w) {
  const int64_t tap = w.depth / w.taps;
  int64_t depth = 2 * pieces_for(tap, 2 * std::max<int64_t>(pieces_for(tap, kDeepestStep), 1));
  while (w.taps > 1 && depth > kLeastDepth && tap % depth != 0) depth -= 2;
  return {depth, 2 * depth + 4, 2 * depth + 4};
}

bool has_ordinary_sizes(const WeightMatrix& w) {
  const bool has_rows = w.values.column_stride == 1;
  const MatrixView m = has_rows ? w.values : w.values.transposed();
  const int64_t length = has_rows ? w.columns : w.depth;
  std::atomic<bool> all_fit = true;
  parallel_for(
      has_rows ? w.depth : w.columns, length / 4, [&](int64_t begin, int64_t end) HWY_ATTR {
        auto fits = hn::FirstN(kTag, kLanes);
        for (int64_t i = begin; i < end; ++i) {
          for_each_vector(length, [&](int64_t j, int64_t lanes) HWY_ATTR {
            fits = hn::And(fits,
                           hn::Lt(hn::Abs(load(m.at<float>(i, 0) + j, lanes)), splat(kMostSize)));
          });
        }
        if (!hn::AllTrue(kTag, fits)) all_fit = false;
      });
  return all_fit;
}

bool suits(const WeightMatrix& w) {
  const int64_t tap = w.depth / w.taps;
  return w.precision == DType::Int16 && w.values.dtype == DType::Float32 && tap >= kLeastDepth &&
         (w.taps == 1 || tap % step_of(w).depth == 0) && has_ordinary_sizes(w);
}

void pack(const WeightMatrix& w, const Step& step, Range depths, Range columns, std::byte* panel) {
  const int64_t width = whole_vectors(columns.size());
  if (width != columns.size())
    std::fill_n(panel, pieces_for(depths.size(), step.depth) * width * step.column_bytes,
                std::byte{});
  round_matrix<Column>(w.values.from(depths.begin, columns.begin).transposed(), columns.size(),
                       depths.size(), step, panel, width);
}

bool prepare_rows(const MatrixView& a, int64_t rows, int64_t depth, const Step& step, std::byte* to,
                  int64_t stride) {
  return round_matrix<Row>(a, rows, depth, step, to, stride / sizeof(uint32_t));
}

void unpack(const std::byte* panel, const Step& step, int64_t steps, int64_t width, float* to) {
  const auto* from = reinterpret_cast<const int32_t*>(panel);
  for (int64_t s = 0; s < steps; ++s, from += width) {
    const auto* scales = reinterpret_cast<const float*>(from) + step.depth / 2 * width;
    for (int64_t k = 0; k < step.depth; k += 2, from += width, to += 2 * width) {
      for (int64_t j = 0; j < width; j += kLanes) {
        const auto widened = [&](VecOf<int32_t> in_high_half) HWY_ATTR {
          return hn::Mul(hn::ConvertTo(kTag, hn::ShiftRight<16>(in_high_half)), load(scales + j));
        };
        store(widened(hn::ShiftLeft<16>(load(from + j))), to + j);
        store(widened(load(from + j)), to + width + j);
      }
    }
  }
}

template <bool HasVnni>
struct Math : LaneMath<int16_t, int16_t, int32_t> {
  static HWY_INLINE Sums mul_add(Rows a, Weights b, Sums sums) {
    if constexpr (HasVnni) return add_pairs(a, b, sums);
    return hn::Add(sums, hn::WidenMulPairwiseAdd(kIntTag, a, b));
  }

  static constexpr bool kHasShallowSteps = false;
  static int64_t lane_rows(const Step& step) { return step.depth / 2; }

  template <int TileRows, int Vectors>
  static HWY_INLINE void add_step(ScaledTile<TileRows, Vectors>& tile) {
    Sums sums[TileRows][Vectors];
    PLAIT_UNROLLED
    for (int i = 0; i < TileRows; ++i) {
      PLAIT_UNROLLED
      for (int v = 0; v < Vectors; ++v) sums[i][v] = hn::Zero(kIntTag);
    }
    const int64_t bytes = 2 * tile.step.depth, end = tile.at + bytes;
    const std::byte* b = tile.b + 4 * tile.column;
    int64_t at = tile.at;
    do {
      tile.read_ahead();
      add_outer_product<Math>(sums, tile.a, at, b);
      b += 4 * tile.width;
    } while ((at += 4) < end);
    PLAIT_UNROLLED
    for (int v = 0; v < Vectors; ++v) {
      const Vec scales = load(reinterpret_cast<const float*>(b) + v * kLanes);
      PLAIT_UNROLLED
      for (int i = 0; i < TileRows; ++i) {
        tile.add(i, v, hn::ConvertTo(kTag, sums[i][v]), scales,
                 tile.template broadcast<float>(i, bytes));
      }
    }
  }
};

WeightFormat make_format() {
  WeightFormat format{.name = "int16",
                      .suits = suits,
                      .step = step_of,
                      .pack = pack,
                      .row_type = DType::Undefined,
                      .prepare_rows = prepare_rows,
                      .tile = multiply_scaled_rows<Math<kHasVnni>>,
                      .unpack = unpack};
#if HWY_TARGET == HWY_AVX2
  if (has_avx_vnni()) format.tile = multiply_scaled_rows<Math<true>>;
#endif
  return format;
}

}  // namespace

const WeightFormat& int16_format() {
  static const WeightFormat format = make_format();
  return format;
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {
PLAIT_DISPATCH(const WeightFormat&, int16_format, (), ())
}  // namespace plait::cpu::simd
#endif
