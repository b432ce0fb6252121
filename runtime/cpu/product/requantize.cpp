// The epilogue between two 8-bit layers. It goes down a few vectors' columns, whose numbers stay in
// registers.
#include "runtime/cpu/product/epilogue.h"
#include "runtime/cpu/simd/bytes.h"
#include "runtime/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/product/requantize.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/product/requantizer-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

// The sum of a result and an addend, in units of the scale of that sum.
struct Adder {
  explicit HWY_INLINE Adder(const Epilogue& e)
      : flip(sign_flip(e.dtype)),
        result_scale(splat(e.y_scale / e.addend.y_scale)),
        addend_scale(splat(e.addend.scale / e.addend.y_scale)),
        shift(hn::Mul(addend_scale, splat(-e.addend.zero))),
        quantizer(e.addend.y_zero, flip, e.addend.low / e.addend.y_scale,
                  e.addend.high / e.addend.y_scale) {}

  HWY_INLINE Vec operator()(Vec result, const uint8_t* addend, int64_t lanes) const {
    const Vec codes = hn::ConvertTo(kTag, load_widened(addend, flip, lanes));
    return hn::MulAdd(result, result_scale, hn::MulAdd(codes, addend_scale, shift));
  }

  uint8_t flip;
  Vec result_scale, addend_scale, shift;
  Quantizer quantizer;
};

template <int Vectors, bool Adds>
HWY_INLINE void requantize_columns(const Sums& s, const Epilogue& e, int64_t rows, int64_t left,
                                   int64_t size) {
  const Requantizer<Vectors> r(s, e, left, size);
  // Copies, which the stores cannot alias.
  const int32_t* sums = static_cast<const int32_t*>(s.data) + left;
  const int32_t *w_zeros = s.w_zeros, *row_sums = s.row_sums;
  const int64_t sums_stride = s.stride, stride = e.stride;
  uint8_t* y = static_cast<uint8_t*>(e.y) + left;
  const auto each_row = [&](const auto& to_codes) HWY_ATTR PLAIT_INLINED {
    for (int64_t row = 0; row < rows; ++row, sums += sums_stride, y += stride) {
      Int32s totals[Vectors];
      PLAIT_UNROLLED
      for (int v = 0; v < Vectors; ++v) totals[v] = hn::Add(load(sums + v * kLanes), r.offsets[v]);
      if (HWY_UNLIKELY(w_zeros)) {
        PLAIT_UNROLLED
        for (int v = 0; v < Vectors; ++v) {
          totals[v] = hn::NegMulAdd(hn::Set(kIntTag, row_sums[row]),
                                    load(w_zeros + left + v * kLanes), totals[v]);
        }
      }
      Vec steps[Vectors];
      PLAIT_UNROLLED
      for (int v = 0; v < Vectors; ++v) steps[v] = r.steps(v, totals[v]);
      store_bytes<Vectors>(to_codes(steps), y, size);
    }
  };
  if constexpr (Adds) {
    const Adder adder(e);
    const uint8_t* addend = e.addend.data + left;
    each_row([&](Vec(&steps)[Vectors]) HWY_ATTR PLAIT_INLINED {
      PLAIT_UNROLLED
      for (int v = 0; v < Vectors; ++v) {
        steps[v] =
            adder(r.quantizer.rounded(steps[v]), addend + v * kLanes, lanes_of<Vectors>(v, size));
      }
      addend += stride;
      return adder.quantizer(steps);
    });
  } else {
    each_row(r.quantizer);
  }
}

}  // namespace

void requantize(const Sums& sums, const Epilogue& epilogue, int64_t rows, int64_t columns) {
  for_each_byte_vector(
      columns, [&]<int Vectors>(int64_t left, int64_t size) HWY_ATTR PLAIT_INLINED {
        epilogue.addend.data ? requantize_columns<Vectors, true>(sums, epilogue, rows, left, size)
                             : requantize_columns<Vectors, false>(sums, epilogue, rows, left, size);
      });
  auto* y = static_cast<uint8_t*>(epilogue.y);
  if (epilogue.table) look_up(epilogue.table, y, y, rows, epilogue.stride, columns);
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {
PLAIT_DISPATCH(void, requantize,
               (const Sums& sums, const Epilogue& epilogue, int64_t rows, int64_t columns),
               (sums, epilogue, rows, columns))
}  // namespace plait::cpu::simd
#endif
