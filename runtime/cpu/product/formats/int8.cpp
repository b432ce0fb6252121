// Exact products of 8-bit numbers: unsigned rows, signed weights and int32 sums. The zero points
// are left to the epilogue.
#define PLAIT_EXTRA_TARGETS HWY_AVX3_DL
#include "runtime/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/product/formats/int8.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/product/formats/integers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

// Unsigned weights become 128 less.
auto to_signed(const WeightMatrix& w) {
  return [flip = sign_flip(w.values.dtype) ^ 0x80](uint8_t weight) {
    return static_cast<int8_t>(weight ^ flip);
  };
}

bool has_large_pair(const WeightMatrix& w) {
  const auto weight = [&, convert = to_signed(w)](int64_t k, int64_t j) {
    return convert(*w.values.at<uint8_t>(k, j));
  };
  const int64_t tap_depth = w.depth / w.taps;
  for (int64_t k = 0; k < w.depth; ++k) {
    if (k % tap_depth % 2 == 0) continue;
    for (int64_t j = 0; j < w.columns; ++j) {
      if (std::abs(weight(k - 1, j) + weight(k, j)) > 128) return true;
    }
  }
  return false;
}

template <class Math>
bool suits(const WeightMatrix& w) {
  const DType dtype = w.values.dtype;
  if (w.block_size || (dtype != DType::Int8 && dtype != DType::UInt8)) return false;
  return !(Math::kPairsSaturate && has_large_pair(w));
}

// From a matrix whose rows are contiguous, as an operand that is packed in each run is.
template <class Math>
void pack_rows(const MatrixView& w, Range depths, Range columns, int32_t* to) {
  constexpr int64_t kDepth = Math::kStepDepth;
  const uint8_t flip = sign_flip(w.dtype);
  HWY_ALIGN uint8_t zeros[kByteLanes];
  hn::Store(hn::Set(kByteTag, 128 ^ flip), kByteTag, zeros);
  const auto middle = hn::Set(Math::kRowTag, 128);
  for (int64_t top = depths.begin; top < depths.end; top += kDepth) {
    const uint8_t* rows[kDepth];
    for (int64_t i = 0; i < kDepth; ++i)
      rows[i] = top + i < depths.end ? w.at<uint8_t>(top + i, columns.begin) : zeros;
    for_each_byte_vector(columns.size(), [&]<int Vectors>(int64_t, int64_t size) HWY_ATTR {
      Int32s steps[Vectors];
      Math::join(rows, flip, size, steps);
      for (const uint8_t*& row : rows) row += size;
      PLAIT_UNROLLED
      for (int v = 0; v < Vectors; ++v, to += kLanes)
        store(hn::BitCast(kIntTag, hn::Sub(hn::BitCast(Math::kRowTag, steps[v]), middle)), to);
    });
  }
}

template <class Math>
void pack(const WeightMatrix& w, const Step&, Range depths, Range columns, std::byte* panel) {
  const MatrixView& m = w.values;
  if (m.column_stride == 1)
    return pack_rows<Math>(m, depths, columns, reinterpret_cast<int32_t*>(panel));
  const bool has_steps = Math::kStepDepth == 4 && m.dtype == DType::Int8 &&
                         (m.column_stride | depths.begin | depths.end) % 4 == 0;
  if (!has_steps || columns.size() % kLanes != 0)
    return Math::template interleave<uint8_t>(m, depths, columns, panel, to_signed(w));
  simd::transpose(m.at<uint8_t>(depths.begin, columns.begin), m.column_stride / 4, panel,
                  columns.size(), columns.size(), depths.size() / 4);
}

// Rows of fewer than 4 bytes that lie one after another, as a picture's pixels do, to a step each.
void spread_pixels(const uint8_t* from, uint8_t flip, int64_t rows, int64_t depth, uint8_t* to) {
  // Each 16 bytes of the result first get the 4 rows that they are made of.
  const Int32s lane = hn::Iota(kIntTag, 0), depths = hn::Set(kIntTag, static_cast<int32_t>(depth));
  const Int32s row = hn::And(lane, hn::Set(kIntTag, 3));
  const auto quads = hn::IndicesFromVec(kIntTag, hn::MulAdd(hn::ShiftRight<2>(lane), depths, row));
  const Int32s places =
      hn::MulAdd(hn::Mul(row, depths), hn::Set(kIntTag, 0x01010101), hn::Set(kIntTag, 0x03020100));
  const Int32s kept = hn::Set(kIntTag, (1 << 8 * depth) - 1);
  for_each_vector(rows, [&](int64_t i, int64_t count) HWY_ATTR {
    const Bytes codes =
        hn::Xor(hn::LoadN(kByteTag, from + i * depth, (rows - i) * depth), hn::Set(kByteTag, flip));
    const Int32s steps =
        hn::TableLookupBytes(hn::TableLookupLanes(hn::BitCast(kIntTag, codes), quads), places);
    store_bytes(hn::BitCast(kByteTag, hn::And(steps, kept)), to + 4 * i, 4 * count);
  });
}

template <class Math>
bool prepare_rows(const MatrixView& a, int64_t rows, int64_t depth, const Step&, std::byte* to,
                  int64_t stride) {
  using Row = typename Math::Row;
  const uint8_t flip = sign_flip(a.dtype);
  if (sizeof(Row) == 1 && stride == 4 && depth < 4 && a.row_stride == depth) {
    spread_pixels(a.at<uint8_t>(0, 0), flip, rows, depth, reinterpret_cast<uint8_t*>(to));
    return true;
  }
  const hn::Rebind<uint8_t, decltype(Math::kRowTag)> bytes;
  constexpr int64_t kAtOnce = hn::MaxLanes(bytes);
  const auto flips = hn::Set(bytes, flip);
  const int64_t in_whole_steps = pieces_for(depth, Math::kStepDepth) * Math::kStepDepth;
  const auto widened = [](auto codes) HWY_ATTR {
    if constexpr (sizeof(Row) == 1) {
      return codes;
    } else {
      return hn::PromoteTo(Math::kRowTag, codes);
    }
  };
  for (int64_t i = 0; i < rows; ++i) {
    const uint8_t* from = a.at<uint8_t>(i, 0);
    Row* row = reinterpret_cast<Row*>(to + i * stride);
    int64_t k = 0;
    for (; k + kAtOnce <= depth; k += kAtOnce)
      hn::StoreU(widened(hn::Xor(hn::LoadU(bytes, from + k), flips)), Math::kRowTag, row + k);
    if (k == depth) continue;
    const auto rest = hn::Xor(hn::LoadNOr(flips, bytes, from + k, depth - k), flips);
    hn::StoreN(widened(rest), Math::kRowTag, row + k, in_whole_steps - k);
  }
  return true;
}

template <class Math>
constexpr WeightFormat kFormat{
    .name = sizeof(typename Math::Weight) == 1 ? "int8" : "int8 in 16 bits",
    .suits = suits<Math>,
    .step = Math::step,
    .pack = pack<Math>,
    .row_type = dtype_of<typename Math::Row>(),
    .prepare_rows = prepare_rows<Math>,
    .tile = multiply_rows<Math>,
    .sum_type = DType::Int32,
};

}  // namespace

const WeightFormat& int8_format() {
  return kMayHaveAvxVnni && has_avx_vnni() ? kFormat<ByteMath<kMayHaveAvxVnni>>
                                           : kFormat<ByteMath<>>;
}

const WeightFormat& widened_int8_format() {
  return kFormat<ShortMath>;
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {
PLAIT_DISPATCH(const WeightFormat&, int8_format, (), ())
PLAIT_DISPATCH(const WeightFormat&, widened_int8_format, (), ())
}  // namespace plait::cpu::simd
#endif
