// What the loops of attention share.
#if defined(PLAIT_SIMD_ATTENTION_PIECES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef PLAIT_SIMD_ATTENTION_PIECES_INL_H
#undef PLAIT_SIMD_ATTENTION_PIECES_INL_H
#else
#define PLAIT_SIMD_ATTENTION_PIECES_INL_H
#endif

#include <algorithm>

#include "runtime/cpu/simd/attention/attention.h"
#include "runtime/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {

/// c[rows, columns] = a[rows, depth] @ b[depth, columns], or with `adds` +=. Nothing is packed, so
/// b should be in the cache, or a have few rows.
struct SmallProduct {
  int64_t rows, columns, depth;
  MatrixView a;
  const float* b;
  int64_t b_stride;
  float* c;
  int64_t c_stride;
  bool adds = false;
};
void multiply_small(const SmallProduct& p);

/// What the masks add to a score of 0.
HWY_INLINE float mask_value(const Attention& a, const Query& query, int64_t key) {
  const float base = !query.keep || query.keep[key * a.keep_step] ? 0 : a.fill;
  return query.bias ? base + query.bias[key * a.bias_step] : base;
}

/// Whether the query sees one of these keys with a mask value that is not `floor` or less.
inline bool sees_above(const Attention& a, const Query& query, Range keys, float floor) {
  const int64_t end = std::min(keys.end, query.visible.end);
  for (int64_t key = std::max(keys.begin, query.visible.begin); key < end; ++key) {
    if (!(mask_value(a, query, key) <= floor)) return true;
  }
  return false;
}

/// What a query's sums are multiplied by, given the total of its exponentials. 0 stands for a
/// result of zeros, whatever the sums are.
inline float normalizer(const Attention& a, const Query& query, float total) {
  if (total > 0) return 1 / total;
  const bool is_masked = a.masked_to_zero && !sees_above(a, query, query.visible, -INFINITY);
  return a.nan_to_zero || is_masked || a.keys == 0 ? 0 : NAN;
}

HWY_INLINE Vec load_bias(const Attention& a, const Query& query, int64_t key, int64_t lanes) {
  return a.bias_step ? load(query.bias + key, lanes) : splat(*query.bias);
}

/// Nonzero bits where the key is kept.
HWY_INLINE Vec load_keep(const Attention& a, const Query& query, int64_t key, int64_t lanes) {
  if (!a.keep_step) return splat(*query.keep ? 1 : 0);
  const auto* flags = reinterpret_cast<const uint8_t*>(query.keep + key);
  return hn::BitCast(kTag, hn::PromoteTo(kIntTag, load(flags, lanes)));
}

HWY_INLINE Vec with_keep(Vec score, Vec keep, float fill) {
  const auto is_dropped = hn::Eq(hn::BitCast(kIntTag, keep), hn::Zero(kIntTag));
  return hn::IfThenElse(hn::RebindMask(kTag, is_dropped), splat(fill), score);
}

/// A bias of -inf hides the score, whatever that is.
HWY_INLINE Vec with_bias(Vec score, Vec bias) {
  return hn::IfThenElse(hn::Eq(bias, splat(-INFINITY)), bias, hn::Add(score, bias));
}

HWY_INLINE Vec with_softcap(Vec score, float cap) {
  return hn::Mul(tanh(hn::Mul(score, splat(1 / cap))), splat(cap));
}

/// What to subtract from scores whose greatest is `top`, so that hidden ones give 0 and not NaN.
HWY_INLINE Vec shift_for(Vec top) {
  return hn::IfThenZeroElse(hn::Eq(top, splat(-INFINITY)), top);
}

/// to[i] = scale * q[i].
HWY_INLINE void copy_scaled(const Attention& a, const Query& query, float* to) {
  if (a.q_step != 1) {
    for (int64_t i = 0; i < a.depth; ++i) to[i] = query.q[i * a.q_step] * a.scale;
    return;
  }
  for_each_vector(a.depth, [&](int64_t i, int64_t lanes) HWY_ATTR {
    store(hn::Mul(load(query.q + i, lanes), splat(a.scale)), to + i, lanes);
  });
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
