// Attention for a few queries, as in decoding, where the time goes to reading keys and values.
#include <algorithm>

#include "runtime/cpu/simd/attention/attention.h"
#include "runtime/cpu/simd/targets.h"
#include "runtime/cpu/thread_memory.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/simd/attention/span.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd/attention/pieces-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

// The sums of neighbouring lanes: first those of x, and then those of y.
HWY_INLINE Vec fold(Vec x, Vec y) {
  return hn::Add(hn::ConcatEven(kTag, y, x), hn::ConcatOdd(kTag, y, x));
}

// The dot products of x with kCount rows from `first` on, each in kLanes / kCount lanes that are
// still to be summed. The last row stands in for those past it.
template <int kCount>
HWY_INLINE Vec dots(const float* x, const float* rows, int64_t stride, int64_t first, int64_t last,
                    int64_t depth) {
  if constexpr (kCount > 4) {
    return fold(dots<kCount / 2>(x, rows, stride, first, last, depth),
                dots<kCount / 2>(x, rows, stride, first + kCount / 2, last, depth));
  } else {
    const float* row[4];
    Vec sums[4];
    PLAIT_UNROLLED
    for (int j = 0; j < 4; ++j) {
      row[j] = rows + std::min(first + j, last) * stride;
      sums[j] = hn::Zero(kTag);
    }
    int64_t i = 0;
    for (; i + kLanes <= depth; i += kLanes) {
      const Vec part = load(x + i);
      PLAIT_UNROLLED
      for (int j = 0; j < 4; ++j) sums[j] = hn::MulAdd(part, load(row[j] + i), sums[j]);
    }
    if (i < depth) {
      const Vec part = load(x + i, depth - i);
      PLAIT_UNROLLED
      for (int j = 0; j < 4; ++j) {
        sums[j] = hn::MulAdd(part, load(row[j] + i, depth - i), sums[j]);
      }
    }
    return fold(fold(sums[0], sums[1]), fold(sums[2], sums[3]));
  }
}

// Asks for the upcoming memory in equal shares, so that it comes while the span is worked on.
class ReadAhead {
 public:
  ReadAhead(const Upcoming& upcoming, int64_t shares) : left_(upcoming), shares_(shares) {}

  HWY_INLINE void share() {
    if (shares_ == 0) return;
    for (std::span<const float>& floats : left_) {
      const size_t count =
          std::min(floats.size(), (floats.size() / shares_ + kFloatsInLine - 1) & -kFloatsInLine);
      read_ahead(floats.first(count));
      floats = floats.subspan(count);
    }
    --shares_;
  }

 private:
  Upcoming left_;
  int64_t shares_;
};

// The product p, but with `b` in either layout. It takes a share for each vector of keys, and with
// dot products for each row too.
void multiply_few(SmallProduct p, const MatrixView& b, ReadAhead& ahead) {
  p.b = b.at<float>(0, 0);
  p.b_stride = b.row_stride;
  if (b.column_stride == 1) {
    int64_t done = 0;
    do {
      SmallProduct part = p;
      part.depth = std::min<int64_t>(kLanes, p.depth - done);
      part.a = p.a.from(0, done);
      part.b += done * p.b_stride;
      part.adds = done > 0;
      ahead.share();
      multiply_small(part);
    } while ((done += kLanes) < p.depth);
    return;
  }
  for_each_vector(p.columns, [&](int64_t first, int64_t lanes) HWY_ATTR {
    for (int64_t i = 0; i < p.rows; ++i) {
      ahead.share();
      store(dots<kLanes>(p.a.at<float>(i, 0), p.b, b.column_stride, first, p.columns - 1, p.depth),
            p.c + i * p.c_stride + first, lanes);
    }
  });
}

// Masks a query's scores, and replaces them by exp(score - top). Leaves top and their total.
void exponentiate(const Attention& a, const Query& query, Range keys, float* scores,
                  float* totals) {
  const Vec first = splat(static_cast<float>(query.visible.begin - keys.begin));
  const Vec end = splat(static_cast<float>(std::min(query.visible.end, keys.end) - keys.begin));
  Vec top = splat(-INFINITY), total = hn::Zero(kTag);
  for_each_vector(keys.size(), [&](int64_t j, int64_t lanes) HWY_ATTR {
    Vec score = load(scores + j, lanes);
    if (a.softcap > 0) score = with_softcap(score, a.softcap);
    if (query.keep) score = with_keep(score, load_keep(a, query, keys.begin + j, lanes), a.fill);
    if (query.bias) score = with_bias(score, load_bias(a, query, keys.begin + j, lanes));
    const Vec place = hn::Iota(kTag, static_cast<float>(j));
    score =
        hn::IfThenElse(hn::And(hn::Ge(place, first), hn::Lt(place, end)), score, splat(-INFINITY));
    store(score, scores + j);
    top = hn::Max(top, score);
  });
  top = hn::MaxOfLanes(kTag, top);
  for (int64_t j = 0; j < keys.size(); j += kLanes) {
    const Vec weight = exp_nonpositive(hn::Sub(load(scores + j), shift_for(top)));
    store(weight, scores + j);
    total = hn::Add(total, weight);
  }
  totals[0] = hn::GetLane(top);
  totals[1] = hn::ReduceSum(kTag, total);
}

}  // namespace

// A partial result is the weighted sum of the values, the greatest score, and the total weight.
void attend_span(const Attention& a, std::span<const Query> queries, Range keys,
                 const Upcoming& upcoming, float* partials) {
  static thread_local ThreadMemory memory;
  const int64_t count = std::ssize(queries), size = partial_size(a.value_depth);
  const auto sees_any = [&](const Query& query) { return sees_above(a, query, keys, -INFINITY); };
  if (std::ranges::none_of(queries, sees_any)) keys.end = keys.begin;

  float *scores = memory.floats(count * (kKeysInSpan + a.depth)), *q = scores + count * kKeysInSpan;
  for (int64_t i = 0; i < count; ++i) copy_scaled(a, queries[i], q + i * a.depth);
  ReadAhead ahead(upcoming, (count + 1) * ((keys.size() + kLanes - 1) / kLanes));
  multiply_few({count, keys.size(), a.depth, {q, a.depth, 1}, nullptr, 0, scores, kKeysInSpan},
               a.k.from(keys.begin, 0).transposed(), ahead);
  for (int64_t i = 0; i < count; ++i)
    exponentiate(a, queries[i], keys, scores + i * kKeysInSpan,
                 partials + i * size + a.value_depth);
  multiply_few(
      {count, a.value_depth, keys.size(), {scores, kKeysInSpan, 1}, nullptr, 0, partials, size},
      a.v.from(keys.begin, 0), ahead);
}

void merge_spans(const Attention& a, const Query& query, const float* partials, int64_t stride,
                 int64_t count) {
  static thread_local ThreadMemory memory;
  // The sink is one more span, with a total of 1.
  float* factors = memory.floats(count + 1);
  const float* totals = partials + a.value_depth;
  float top = factors[count] = query.sink;
  for (int64_t s = 0; s < count; ++s) top = std::max(top, factors[s] = totals[s * stride]);
  for_each_vector(count + 1, [&](int64_t s, int64_t lanes) HWY_ATTR {
    store(exp_nonpositive(hn::Sub(load(factors + s, lanes), shift_for(splat(top)))), factors + s,
          lanes);
  });
  float total = factors[count];
  for (int64_t s = 0; s < count; ++s) total += factors[s] * totals[s * stride + 1];
  const float scale = normalizer(a, query, total);
  for_each_vector(a.value_depth, [&](int64_t i, int64_t lanes) HWY_ATTR {
    Vec sum = hn::Zero(kTag);
    for (int64_t s = 0; s < count; ++s)
      sum = hn::MulAdd(splat(factors[s]), load(partials + s * stride + i, lanes), sum);
    store(scale == 0 ? hn::Zero(kTag) : hn::Mul(sum, splat(scale)), query.result + i, lanes);
  });
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {
PLAIT_DISPATCH(void, attend_span,
               (const Attention& a, std::span<const Query> queries, Range keys,
                const Upcoming& upcoming, float* partials),
               (a, queries, keys, upcoming, partials))
PLAIT_DISPATCH(void, merge_spans,
               (const Attention& a, const Query& query, const float* partials, int64_t stride,
                int64_t count),
               (a, query, partials, stride, count))
}  // namespace plait::cpu::simd
#endif
