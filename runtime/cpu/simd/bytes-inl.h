// Vectors of 8-bit numbers. One of them holds as many bytes as four Vecs hold floats.
#if defined(PLAIT_SIMD_BYTES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_SIMD_BYTES_INL_H
#undef PLAIT_SIMD_BYTES_INL_H
#else
#define PLAIT_SIMD_BYTES_INL_H
#endif

#include <algorithm>
#include <cmath>

#include "runtime/cpu/simd/vectors-inl.h"

// An array of vectors stays in registers only if every lambda that uses it is inlined.
#define PLAIT_INLINED __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {

constexpr hn::Repartition<uint8_t, Tag> kByteTag;
constexpr hn::Repartition<int16_t, Tag> kShortTag;
using Bytes = hn::Vec<decltype(kByteTag)>;
using Int32s = VecOf<int32_t>;
constexpr int64_t kByteLanes = 4 * kLanes;

/// Cuts [0, count) into pieces, and calls body.operator()<Vectors>(offset, size) for each. A
/// piece's floats would take 4, 2 or 1 Vectors, of which only the last may be partly filled.
template <class Body>
HWY_INLINE void for_each_byte_vector(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + 3 * kLanes < count; i += kByteLanes)
    body.template operator()<4>(i, std::min(kByteLanes, count - i));
  if (i + kLanes < count) {
    body.template operator()<2>(i, std::min(2 * kLanes, count - i));
    i += 2 * kLanes;
  }
  if (i < count) body.template operator()<1>(i, count - i);
}

/// The lanes of the v-th Vec of such a piece.
template <int Vectors>
HWY_INLINE int64_t lanes_of(int v, int64_t size) {
  return v == Vectors - 1 ? size - v * kLanes : kLanes;
}

template <int Vectors>
using BytePieceTag = hn::CappedTag<uint8_t, Vectors * kLanes>;

/// The lanes beyond `size` hold anything.
template <int Vectors = 4>
HWY_INLINE Bytes load_bytes(const uint8_t* p, int64_t size) {
  constexpr BytePieceTag<Vectors> kPiece;
  const bool is_whole = size == static_cast<int64_t>(hn::MaxLanes(kPiece));
  return hn::ResizeBitCast(kByteTag, is_whole ? hn::LoadU(kPiece, p) : hn::LoadN(kPiece, p, size));
}

template <int Vectors = 4>
HWY_INLINE void store_bytes(Bytes bytes, uint8_t* p, int64_t size) {
  constexpr BytePieceTag<Vectors> kPiece;
  const auto piece = hn::ResizeBitCast(kPiece, bytes);
  const bool is_whole = size == static_cast<int64_t>(hn::MaxLanes(kPiece));
  is_whole ? hn::StoreU(piece, kPiece, p) : hn::StoreN(piece, kPiece, p, size);
}

/// Unsigned bytes, one in each lane of a Vec.
HWY_INLINE Int32s load_widened(const uint8_t* p, uint8_t flip, int64_t lanes = kLanes) {
  return hn::PromoteTo(kIntTag, hn::Xor(load(p, lanes), hn::Set(hn::Rebind<uint8_t, Tag>(), flip)));
}

/// Packing and interleaving work within each 16 bytes of a vector. This permutation of groups of
/// four bytes, a transpose, makes up for it.
class QuadOrder {
 public:
  static HWY_INLINE QuadOrder after_packing() { return {kLanes / 4, 4}; }
  static HWY_INLINE QuadOrder before_interleaving() { return {4, kLanes / 4}; }

  HWY_INLINE Bytes operator()(Bytes x) const {
    if constexpr (kLanes == 4) return x;
    return hn::BitCast(kByteTag, hn::TableLookupLanes(hn::BitCast(kIntTag, x),
                                                      hn::IndicesFromVec(kIntTag, sources_)));
  }

 private:
  HWY_INLINE QuadOrder(int rows, int columns) {
    const Int32s i = hn::Iota(kIntTag, 0);
    const Int32s row = hn::And(i, hn::Set(kIntTag, rows - 1));
    sources_ = hn::Add(hn::ShiftLeftSame(row, __builtin_ctz(columns)),
                       hn::ShiftRightSame(i, __builtin_ctz(rows)));
  }

  Int32s sources_;
};

/// Lane i of quads[v] gets byte v * kLanes + i of each of four rows.
template <int Vectors>
HWY_INLINE void interleave_rows(const QuadOrder& order, Bytes a, Bytes b, Bytes c, Bytes d,
                                Int32s (&quads)[Vectors]) {
  a = order(a), b = order(b), c = order(c), d = order(d);
  PLAIT_UNROLLED
  for (int v = 0; v < Vectors; ++v) {
    const auto ab = hn::BitCast(kShortTag, v < 2 ? hn::InterleaveLower(kByteTag, a, b)
                                                 : hn::InterleaveUpper(kByteTag, a, b));
    const auto cd = hn::BitCast(kShortTag, v < 2 ? hn::InterleaveLower(kByteTag, c, d)
                                                 : hn::InterleaveUpper(kByteTag, c, d));
    quads[v] = hn::BitCast(kIntTag, v % 2 == 0 ? hn::InterleaveLower(kShortTag, ab, cd)
                                               : hn::InterleaveUpper(kShortTag, ab, cd));
  }
}

/// Makes codes of numbers that are in units of the scale: rounds them to even, adds the zero point
/// and saturates. The zero point is unsigned, as in quantize.h.
class Quantizer {
 public:
  /// `low` and `high`, in the same units, narrow the range further.
  HWY_INLINE Quantizer(int zero, uint8_t flip, float low = -INFINITY, float high = INFINITY) {
    const auto in_range = [=](float bound) {
      return std::rint(std::clamp<float>(bound, -zero, 255 - zero));
    };
    const float most = in_range(high), least = std::min(in_range(low), most);
    least_ = splat(least), most_ = splat(most);
    whole_least_ = hn::Set(kShortTag, static_cast<int16_t>(least));
    least_code_ = hn::Set(kByteTag, (static_cast<int>(least) + zero) ^ flip);
  }

  /// The codes less the zero point.
  HWY_INLINE Vec rounded(Vec x) const { return hn::Round(hn::Min(hn::Max(x, least_), most_)); }

  template <int Vectors>
  HWY_INLINE Bytes operator()(const Vec (&x)[Vectors]) const {
    const auto whole = [&](int v) HWY_ATTR PLAIT_INLINED {
    // A number that is too far below zero for an int32 becomes the least one.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
      return hn::NearestIntInRange(kIntTag, hn::Min(x[std::min(v, Vectors - 1)], most_));
#else
      return hn::NearestInt(hn::Min(x[std::min(v, Vectors - 1)], most_));
#endif
    };
    const auto above_least = [&](int v) HWY_ATTR PLAIT_INLINED {
      return hn::SaturatedSub(hn::ReorderDemote2To(kShortTag, whole(v), whole(v + 1)),
                              whole_least_);
    };
    const auto first = above_least(0);
    const Bytes packed =
        hn::ReorderDemote2To(kByteTag, first, Vectors > 2 ? above_least(2) : first);
    return hn::Add(order_(packed), least_code_);
  }

 private:
  Vec least_, most_;
  hn::Vec<decltype(kShortTag)> whole_least_;
  Bytes least_code_;
  QuadOrder order_ = QuadOrder::after_packing();
};

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
