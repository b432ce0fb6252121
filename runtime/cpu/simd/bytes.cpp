#include "runtime/cpu/simd/bytes.h"

#define PLAIT_EXTRA_TARGETS HWY_AVX3_DL
#include "runtime/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/simd/bytes.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd/bytes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

template <class Function>
HWY_INLINE void map_bytes(const uint8_t* x, uint8_t* y, int64_t rows, int64_t stride,
                          int64_t columns, const Function& function) {
  for (int64_t row = 0; row < rows; ++row, x += stride, y += stride) {
    for (int64_t j = 0; j < columns; j += kByteLanes) {
      const int64_t size = std::min(kByteLanes, columns - j);
      store_bytes(function(load_bytes(x + j, size)), y + j, size);
    }
  }
}

constexpr int kSide = 16;

// Interleaving each row with the one half the block below it, four times over, transposes.
HWY_INLINE void transpose_block(const uint8_t* from, int64_t from_stride, uint8_t* to,
                                int64_t to_stride) {
  const hn::FixedTag<uint8_t, kSide> tag;
  hn::Vec<decltype(tag)> rows[2][kSide];
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) rows[0][i] = hn::LoadU(tag, from + i * from_stride);
  PLAIT_UNROLLED
  for (int round = 0; round < 4; ++round) {
    PLAIT_UNROLLED
    for (int64_t i = 0; i < kSide / 2; ++i) {
      const auto upper = rows[round % 2][i], lower = rows[round % 2][i + kSide / 2];
      rows[1 - round % 2][2 * i] = hn::InterleaveLower(tag, upper, lower);
      rows[1 - round % 2][2 * i + 1] = hn::InterleaveUpper(tag, upper, lower);
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < kSide; ++i) hn::StoreU(rows[0][i], tag, to + i * to_stride);
}

}  // namespace

void look_up(const uint8_t* table, const uint8_t* x, uint8_t* y, int64_t rows, int64_t stride,
             int64_t columns) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL
  const Bytes parts[] = {hn::LoadU(kByteTag, table), hn::LoadU(kByteTag, table + 64),
                         hn::LoadU(kByteTag, table + 128), hn::LoadU(kByteTag, table + 192)};
  map_bytes(x, y, rows, stride, columns, [&](Bytes codes) HWY_ATTR {
    const auto places = hn::IndicesFromVec(kByteTag, hn::And(codes, hn::Set(kByteTag, 127)));
    return hn::IfThenElse(hn::TestBit(codes, hn::Set(kByteTag, 128)),
                          hn::TwoTablesLookupLanes(kByteTag, parts[2], parts[3], places),
                          hn::TwoTablesLookupLanes(kByteTag, parts[0], parts[1], places));
  });
#elif HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  // A shuffle looks among 16 entries, and gives 0 for a place whose top bit is set. The saturating
  // sum sets it for all codes but those 16.
  map_bytes(x, y, rows, stride, columns, [=](Bytes codes) HWY_ATTR {
    Bytes found = hn::Zero(kByteTag);
    PLAIT_UNROLLED
    for (int first = 0; first < 256; first += 16) {
      const Bytes places = hn::SaturatedAdd(codes, hn::Set(kByteTag, 128 - 16));
      found =
          hn::Or(found, hn::TableLookupBytesOr0(hn::LoadDup128(kByteTag, table + first), places));
      codes = hn::Sub(codes, hn::Set(kByteTag, 16));
    }
    return found;
  });
#else
  for (int64_t row = 0; row < rows; ++row, x += stride, y += stride)
    std::transform(x, x + columns, y, [=](uint8_t code) { return table[code]; });
#endif
}

void sum_byte_columns(const uint8_t* x, uint8_t flip, int64_t stride, int64_t rows, int64_t columns,
                      int32_t* sums) {
  for_each_byte_vector(
      columns, [=]<int Vectors>(int64_t left, int64_t size) HWY_ATTR PLAIT_INLINED {
        Int32s totals[Vectors];
        PLAIT_UNROLLED
        for (int v = 0; v < Vectors; ++v) totals[v] = hn::Zero(kIntTag);
        for (int64_t i = 0; i < rows; ++i) {
          PLAIT_UNROLLED
          for (int v = 0; v < Vectors; ++v) {
            totals[v] = hn::Add(totals[v], load_widened(x + i * stride + left + v * kLanes, flip,
                                                        lanes_of<Vectors>(v, size)));
          }
        }
        PLAIT_UNROLLED
        for (int v = 0; v < Vectors; ++v)
          store(totals[v], sums + left + v * kLanes, lanes_of<Vectors>(v, size));
      });
}

void sum_byte_rows(const uint8_t* x, uint8_t flip, int64_t stride, int64_t rows, int64_t columns,
                   int32_t* sums) {
  const hn::Repartition<uint64_t, Tag> totals;
  const Bytes flips = hn::Set(kByteTag, flip);
  for (int64_t i = 0; i < rows; ++i, x += stride) {
    auto total = hn::Zero(totals);
    for (int64_t j = 0; j < columns; j += kByteLanes) {
      const Bytes codes = hn::Xor(hn::LoadNOr(flips, kByteTag, x + j, columns - j), flips);
      total = hn::Add(total, hn::SumsOf8(codes));
    }
    sums[i] = static_cast<int32_t>(hn::ReduceSum(totals, total));
  }
}

void max_pool_bytes(const WindowRun& given, const uint8_t* x, uint8_t flip, uint8_t* y) {
  const WindowRun run = given;  // a copy, which the stores cannot alias
  const Bytes flips = hn::Set(kByteTag, flip);
  for (int64_t pixel = 0; pixel < run.pixels; ++pixel, x += run.pixel_step, y += run.channels) {
    for (int64_t c = 0; c < run.channels; c += kByteLanes) {
      const int64_t size = std::min(kByteLanes, run.channels - c);
      Bytes top = hn::Zero(kByteTag);
      for (int64_t t = 0; t < run.taps; ++t)
        top = hn::Max(top, hn::Xor(load_bytes(x + run.tap_offsets[t] + c, size), flips));
      store_bytes(hn::Xor(top, flips), y + c, size);
    }
  }
}

void transpose_bytes(const uint8_t* from, int64_t from_stride, uint8_t* to, int64_t to_stride,
                     int64_t rows, int64_t columns) {
  int64_t done = 0;
  if (rows == 3 && to_stride == 3) {  // the planes of a picture
    for (; done + kByteLanes <= columns; done += kByteLanes) {
      const auto plane = [&](int i) HWY_ATTR {
        return hn::LoadU(kByteTag, from + i * from_stride + done);
      };
      hn::StoreInterleaved3(plane(0), plane(1), plane(2), kByteTag, to + 3 * done);
    }
  } else if (rows >= kSide && columns >= kSide) {
    // The last block in either direction overlaps the one before.
    for (; done < columns; done += kSide) {
      for (int64_t top = 0; top < rows; top += kSide) {
        const int64_t i = std::min(top, rows - kSide), j = std::min(done, columns - kSide);
        transpose_block(from + i * from_stride + j, from_stride, to + j * to_stride + i, to_stride);
      }
    }
  }
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = done; j < columns; ++j) to[j * to_stride + i] = from[i * from_stride + j];
  }
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {
PLAIT_DISPATCH(void, look_up,
               (const uint8_t* table, const uint8_t* x, uint8_t* y, int64_t rows, int64_t stride,
                int64_t columns),
               (table, x, y, rows, stride, columns))
PLAIT_DISPATCH(void, sum_byte_columns,
               (const uint8_t* x, uint8_t flip, int64_t stride, int64_t rows, int64_t columns,
                int32_t* sums),
               (x, flip, stride, rows, columns, sums))
PLAIT_DISPATCH(void, sum_byte_rows,
               (const uint8_t* x, uint8_t flip, int64_t stride, int64_t rows, int64_t columns,
                int32_t* sums),
               (x, flip, stride, rows, columns, sums))
PLAIT_DISPATCH(void, max_pool_bytes,
               (const WindowRun& run, const uint8_t* x, uint8_t flip, uint8_t* y),
               (run, x, flip, y))
PLAIT_DISPATCH(void, transpose_bytes,
               (const uint8_t* from, int64_t from_stride, uint8_t* to, int64_t to_stride,
                int64_t rows, int64_t columns),
               (from, from_stride, to, to_stride, rows, columns))
}  // namespace plait::cpu::simd
#endif
