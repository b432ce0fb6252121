// Attention for a block of queries. Scores are held transposed, a row for each key and a lane for
// each query. So the softmax needs no sums across lanes, and keys and values need no packing.
#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#include "ir/axes.h"
#include "runtime/cpu/simd/attention/attention.h"
#include "runtime/cpu/simd/targets.h"
#include "runtime/cpu/thread_memory.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/simd/attention/block.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd/attention/pieces-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int64_t kKeysAtOnce = 132;
// Beside a key whose mask value is above kUnmasked, one of kNegligible or less has a weight of 0.
constexpr float kUnmasked = -1e29f, kNegligible = -1e30f;

// Each round rotates the bits of an element's index by one.
HWY_INLINE void transpose(Vec (&square)[kLanes]) {
#pragma GCC unroll 4
  for (int64_t round = 1; round < kLanes; round *= 2) {
    Vec next[kLanes];
    PLAIT_UNROLLED
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      next[i] = hn::ConcatEven(kTag, square[2 * i + 1], square[2 * i]);
      next[i + kLanes / 2] = hn::ConcatOdd(kTag, square[2 * i + 1], square[2 * i]);
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < kLanes; ++i) square[i] = next[i];
  }
}

// Calls take(column, first row, vector) on the columns of a matrix whose rows read(row, first
// column, lanes) gives. Rows past the last are zeros.
template <class Read, class Take>
HWY_INLINE void for_each_column(int64_t rows, int64_t columns, const Read& read, const Take& take) {
  for (int64_t top = 0; top < rows; top += kLanes) {
    for (int64_t left = 0; left < columns; left += kLanes) {
      const int64_t lanes = std::min(kLanes, columns - left);
      Vec square[kLanes];
      for (int64_t i = 0; i < kLanes; ++i)
        square[i] = top + i < rows ? read(top + i, left, lanes) : hn::Zero(kTag);
      transpose(square);
      for (int64_t j = 0; j < lanes; ++j) take(left + j, top, square[j]);
    }
  }
}

// Some keys, and where the rows of their scores are.
struct Scores {
  Range keys;
  float* data;
};

class Block {
 public:
  Block(const Attention& a, std::span<const Query> queries)
      : a_(a),
        queries_(queries),
        count_(std::ssize(queries)),
        width_(pieces_for(count_, kLanes) * kLanes),
        keys_(visible_to_any(queries)),
        seen_by_all_(keys_) {
    for (int64_t i = 0; i < width_; ++i) {
      const Query& query = queries[std::min(i, count_ - 1)];
      seen_by_all_ = {std::max(seen_by_all_.begin, query.visible.begin),
                      std::min(seen_by_all_.end, query.visible.end)};
      top_[i] = query.sink;
      total_[i] = query.sink == -INFINITY ? 0 : 1;
    }
  }

  void forward() {
    static thread_local ThreadMemory memory;
    const int64_t depth = a_.depth, value_depth = a_.value_depth;
    float* q = memory.floats((depth + value_depth + std::max(kKeysAtOnce, depth)) * width_);
    float *sums = q + depth * width_, *spare = sums + value_depth * width_;
    pack_queries(spare, q);
    bool has_sums = false;
    for (int64_t part = 0; part < parts(); ++part) {
      const Scores scores = score(part, q, spare);
      if (scores.keys.size() == 0) continue;
      raise_tops(scores, sums, has_sums ? value_depth : 0);
      exponentiate(scores);
      multiply_small({value_depth, width_, scores.keys.size(),
                      a_.v.from(scores.keys.begin, 0).transposed(), scores.data, width_, sums,
                      width_, has_sums});
      has_sums = true;
    }
    if (!has_sums) std::fill_n(sums, value_depth * width_, 0.0f);
    find_normalizers();
    normalize(sums, value_depth);
    unpack(sums, value_depth, [](const Query& query) { return query.result; });
  }

  // The block's scores are held for all keys, so that their softmax is at hand.
  void backward(Accumulator dk, Accumulator dv) {
    static thread_local ThreadMemory memory;
    const int64_t depth = a_.depth, value_depth = a_.value_depth, plane = keys_.size() * width_;
    const bool is_capped = a_.softcap > 0;
    float* q = memory.floats((3 * depth + 2 * value_depth) * width_ + (2 + is_capped) * plane);
    float *q_rows = q + depth * width_, *dq = q_rows + depth * width_;
    float *dy = dq + depth * width_, *dy_rows = dy + value_depth * width_;
    float* next = dy_rows + value_depth * width_;
    pack_queries(q_rows, q, /*keeps_rows=*/true);
    for (int64_t i = 0; i < count_; ++i)
      std::copy_n(queries_[i].dy, value_depth, dy_rows + i * value_depth);
    pack(dy_rows, value_depth, dy);

    // A part's weights are followed by their gradients after `plane`, and then its capped scores.
    std::vector<Scores> all;
    for (int64_t part = 0; part < parts(); ++part) {
      all.push_back(score(part, q, next, is_capped ? next + 2 * plane : nullptr));
      raise_tops(all.back(), nullptr, 0);
      next += all.back().keys.size() * width_;
    }
    for (const Scores& scores : all) exponentiate(scores);
    find_normalizers();
    alignas(64) float mean[kQueriesInBlock] = {};
    for (const auto& [keys, weights] : all) {
      normalize(weights, keys.size());
      multiply_small({keys.size(),
                      value_depth,
                      count_,
                      {weights, width_, 1},
                      dy_rows,
                      value_depth,
                      dv.data + keys.begin * dv.stride,
                      dv.stride,
                      true});
      multiply_small({keys.size(), width_, value_depth, a_.v.from(keys.begin, 0), dy, width_,
                      weights + plane, width_});
      add_products(weights, weights + plane, keys.size(), mean);
    }
    for (int64_t i = 0; i < count_; ++i) {
      const Query& query = queries_[i];
      const float sink_weight =
          query.sink == -INFINITY ? 0 : std::exp(query.sink - top_[i]) * total_[i];
      if (query.dsink) *query.dsink = -sink_weight * mean[i];
      if (query.dbias) std::fill_n(query.dbias, a_.keys, 0.0f);
    }

    std::fill_n(dq, depth * width_, 0.0f);
    for (const auto& [keys, weights] : all) {
      float* ds = weights + plane;
      to_score_gradients({keys, ds}, weights, mean, is_capped ? ds + plane : nullptr);
      multiply_small({keys.size(),
                      depth,
                      count_,
                      {ds, width_, 1},
                      q_rows,
                      depth,
                      dk.data + keys.begin * dk.stride,
                      dk.stride,
                      true});
      multiply_small({depth, width_, keys.size(), a_.k.from(keys.begin, 0).transposed(), ds, width_,
                      dq, width_, true});
    }
    update(dq, depth,
           [&](Vec x, int64_t, int64_t) HWY_ATTR { return hn::Mul(x, splat(a_.scale)); });
    unpack(dq, depth, [](const Query& query) { return query.result; });
  }

 private:
  int64_t parts() const { return pieces_for(keys_.size(), kKeysAtOnce); }

  // x = change(x, offset, first query), for each vector of so many rows.
  template <class Change>
  HWY_INLINE void update(float* rows, int64_t count, const Change& change) const {
    const int64_t width = width_;
    for (int64_t row = 0; row < count * width; row += width) {
      for (int64_t i = 0; i < width; i += kLanes)
        store(change(load(rows + row + i), row + i, i), rows + row + i);
    }
  }

  HWY_NOINLINE void pack(const float* rows, int64_t length, float* to) const {
    const int64_t width = width_;
    for_each_column(
        count_, length,
        [=](int64_t i, int64_t j, int64_t lanes)
            HWY_ATTR { return load(rows + i * length + j, lanes); },
        [=](int64_t j, int64_t i, Vec column) HWY_ATTR { store(column, to + j * width + i); });
  }

  // Scales them on the way. `rows` gets them too if that is asked for, and else may serve as room.
  void pack_queries(float* rows, float* to, bool keeps_rows = false) const {
    if (keeps_rows || a_.q_step != 1) {
      for (int64_t i = 0; i < count_; ++i) copy_scaled(a_, queries_[i], rows + i * a_.depth);
      return pack(rows, a_.depth, to);
    }
    const int64_t width = width_;
    const Query* queries = queries_.data();
    const Vec scale = splat(a_.scale);
    for_each_column(
        count_, a_.depth,
        [=](int64_t i, int64_t j, int64_t lanes) HWY_ATTR { return load(queries[i].q + j, lanes); },
        [=](int64_t j, int64_t i, Vec column)
            HWY_ATTR { store(hn::Mul(column, scale), to + j * width + i); });
  }

  template <class Target>
  void unpack(const float* packed, int64_t length, const Target& target) const {
    const int64_t width = width_;
    const Query* queries = queries_.data();
    for_each_column(
        length, count_,
        [=](int64_t j, int64_t i, int64_t) HWY_ATTR { return load(packed + j * width + i); },
        [=](int64_t i, int64_t j, Vec row)
            HWY_ATTR { store(row, target(queries[i]) + j, std::min(kLanes, length - j)); });
  }

  // Whether all queries have the same mask for these keys, as they mostly do even in a dense one.
  template <class T>
  bool is_shared(const T* Query::* mask, int64_t step, Range keys) const {
    const T* first = queries_[0].*mask;
    const size_t bytes = (step ? keys.size() : 1) * sizeof(T);
    return std::ranges::all_of(queries_, [&](const Query& query) {
      const T* row = query.*mask;
      return row == first ||
             !std::memcmp(row + keys.begin * step, first + keys.begin * step, bytes);
    });
  }

  // Without the keys at either end that a mask of all queries gives no weight.
  Range trimmed(Range keys, const Query& shared) {
    const auto has_unmasked_key = [&](const Query& query) {
      return sees_above(a_, query, query.visible, kUnmasked);
    };
    const auto is_hidden = [&](int64_t key) {
      const float value = mask_value(a_, shared, key);
      if (value == -INFINITY || !(value <= kNegligible)) return value == -INFINITY;
      if (!all_have_unmasked_key_)
        all_have_unmasked_key_ = std::ranges::all_of(queries_, has_unmasked_key);
      return *all_have_unmasked_key_;
    };
    while (keys.size() > 0 && is_hidden(keys.end - 1)) --keys.end;
    while (keys.size() > 0 && is_hidden(keys.begin)) ++keys.begin;
    return keys;
  }

  // The masked scores of one part of the keys. `capped` is null, or gets them before the masks.
  Scores score(int64_t part, const float* q, float* to, float* capped = nullptr) {
    Range keys = {keys_.begin + keys_.size() * part / parts(),
                  keys_.begin + keys_.size() * (part + 1) / parts()};
    Query shared = queries_[0];
    if (!is_shared(&Query::keep, a_.keep_step, keys)) shared.keep = nullptr;
    if (!is_shared(&Query::bias, a_.bias_step, keys)) shared.bias = nullptr;
    if (shared.keep || shared.bias) keys = trimmed(keys, shared);

    multiply_small(
        {keys.size(), width_, a_.depth, a_.k.from(keys.begin, 0), q, width_, to, width_});
    if (const float cap = a_.softcap; cap > 0)
      update(to, keys.size(),
             [=](Vec x, int64_t, int64_t) HWY_ATTR { return with_softcap(x, cap); });
    if (capped) std::copy_n(to, keys.size() * width_, capped);
    const Scores scores{keys, to};
    if (queries_[0].keep) apply_keep(scores, shared.keep != nullptr, a_.fill);
    if (queries_[0].bias) apply_bias(scores, shared.bias != nullptr);
    hide_invisible(scores);
    return scores;
  }

  float* row_of(const Scores& scores, int64_t key) const {
    return scores.data + (key - scores.keys.begin) * width_;
  }

  void apply_keep(const Scores& scores, bool shared, float fill) const {
    const auto [begin, end] = scores.keys;
    if (shared) {
      for (int64_t key = begin; key < end; ++key) {
        if (!queries_[0].keep[key * a_.keep_step]) std::fill_n(row_of(scores, key), width_, fill);
      }
      return;
    }
    for_each_column(
        count_, end - begin,
        [&](int64_t i, int64_t j, int64_t lanes)
            HWY_ATTR { return load_keep(a_, queries_[i], scores.keys.begin + j, lanes); },
        [=, data = scores.data, width = width_](int64_t j, int64_t i, Vec keep) HWY_ATTR {
          store(with_keep(load(data + j * width + i), keep, fill), data + j * width + i);
        });
  }

  void apply_bias(const Scores& scores, bool shared) const {
    const auto [begin, end] = scores.keys;
    if (shared) {
      for (int64_t key = begin; key < end; ++key) {
        const float bias = queries_[0].bias[key * a_.bias_step];
        if (bias == 0) continue;
        update(row_of(scores, key), 1,
               [=](Vec x, int64_t, int64_t) HWY_ATTR { return with_bias(x, splat(bias)); });
      }
      return;
    }
    for_each_column(
        count_, end - begin,
        [&](int64_t i, int64_t j, int64_t lanes)
            HWY_ATTR { return load_bias(a_, queries_[i], scores.keys.begin + j, lanes); },
        [data = scores.data, width = width_](int64_t j, int64_t i, Vec bias)
            HWY_ATTR { store(with_bias(load(data + j * width + i), bias), data + j * width + i); });
  }

  void hide_invisible(const Scores& scores) const {
    const Range keys = scores.keys;
    if (seen_by_all_.begin <= keys.begin && keys.end <= seen_by_all_.end) return;
    // Counted from the first of these keys, the bounds are small enough for floats.
    alignas(64) float first[kQueriesInBlock] = {}, last[kQueriesInBlock] = {};
    for (int64_t i = 0; i < count_; ++i) {
      first[i] = static_cast<float>(queries_[i].visible.begin - keys.begin);
      last[i] = static_cast<float>(queries_[i].visible.end - 1 - keys.begin);
    }
    for (int64_t key = keys.begin; key < keys.end; ++key) {
      if (seen_by_all_.begin <= key && key < seen_by_all_.end) continue;
      const Vec place = splat(static_cast<float>(key - keys.begin));
      update(row_of(scores, key), 1, [&](Vec x, int64_t, int64_t i) HWY_ATTR {
        const auto is_hidden =
            hn::Or(hn::Lt(place, load(first + i)), hn::Gt(place, load(last + i)));
        return hn::IfThenElse(is_hidden, splat(-INFINITY), x);
      });
    }
  }

  // Takes these scores into each query's greatest, and scales down what was summed under the last.
  // A NaN may be missed here, but then shows in the total.
  void raise_tops(const Scores& scores, float* sums, int64_t sum_rows) {
    const int64_t width = width_, size = scores.keys.size() * width;
    for (int64_t i = 0; i < width; i += kLanes) {
      const float* column = scores.data + i;
      const Vec old = load(top_ + i);
      Vec even = old, odd = old;
      int64_t at = 0;
      for (; at + width < size; at += 2 * width) {
        even = hn::Max(even, load(column + at));
        odd = hn::Max(odd, load(column + at + width));
      }
      if (at < size) even = hn::Max(even, load(column + at));
      const Vec top = hn::Max(even, odd), factor = exp_nonpositive(hn::Sub(old, shift_for(top)));
      store(top, top_ + i);
      store(hn::Mul(load(total_ + i), factor), total_ + i);
      for (at = i; at < sum_rows * width; at += width)
        store(hn::Mul(load(sums + at), factor), sums + at);
    }
  }

  void exponentiate(const Scores& scores) {
    const int64_t width = width_, size = scores.keys.size() * width;
    for (int64_t i = 0; i < width; i += kLanes) {
      float* column = scores.data + i;
      const Vec shift = shift_for(load(top_ + i));
      Vec total = hn::Zero(kTag);
      for (int64_t at = 0; at < size; at += width) {
        const Vec weight = exp_nonpositive(hn::Sub(load(column + at), shift));
        store(weight, column + at);
        total = hn::Add(total, weight);
      }
      store(hn::Add(total, load(total_ + i)), total_ + i);
    }
  }

  // They take the place of the totals.
  void find_normalizers() {
    for (int64_t i = 0; i < width_; ++i)
      total_[i] = i < count_ ? normalizer(a_, queries_[i], total_[i]) : 0;
  }

  void normalize(float* rows, int64_t count) const {
    update(rows, count, [factors = total_](Vec x, int64_t, int64_t i) HWY_ATTR {
      const Vec factor = load(factors + i);
      return hn::IfThenZeroElse(hn::Eq(factor, hn::Zero(kTag)), hn::Mul(x, factor));
    });
  }

  void add_products(const float* x, const float* y, int64_t rows, float* sums) const {
    for (int64_t i = 0; i < width_; i += kLanes) {
      Vec sum = hn::Zero(kTag);
      for (int64_t at = i; at < rows * width_; at += width_)
        sum = hn::MulAdd(load(x + at), load(y + at), sum);
      store(hn::Add(sum, load(sums + i)), sums + i);
    }
  }

  // From the gradients of the weights to those of the scaled products, back through the masks.
  void to_score_gradients(const Scores& ds, const float* weights, const float* mean,
                          const float* capped) const {
    const int64_t rows = ds.keys.size();
    update(ds.data, rows, [=](Vec x, int64_t at, int64_t i) HWY_ATTR {
      return hn::Mul(load(weights + at), hn::Sub(x, load(mean + i)));
    });
    if (queries_[0].dbias)
      unpack(ds.data, rows, [&](const Query& query) { return query.dbias + ds.keys.begin; });
    if (queries_[0].keep && a_.fill != -INFINITY)
      apply_keep(ds, is_shared(&Query::keep, a_.keep_step, ds.keys), 0);
    if (!capped) return;
    update(ds.data, rows, [=, cap = a_.softcap](Vec x, int64_t at, int64_t) HWY_ATTR {
      const Vec tanh = hn::Mul(load(capped + at), splat(1 / cap));
      return hn::Mul(x, hn::NegMulAdd(tanh, tanh, splat(1)));
    });
  }

  const Attention& a_;
  const std::span<const Query> queries_;
  /// The queries, and as many lanes as their vectors have.
  const int64_t count_, width_;
  const Range keys_;
  Range seen_by_all_;
  std::optional<bool> all_have_unmasked_key_;
  /// For each query, the greatest score so far, and the sum of exp(score - that).
  alignas(64) float top_[kQueriesInBlock], total_[kQueriesInBlock];
};

}  // namespace

void attend_block(const Attention& a, std::span<const Query> queries) {
  Block(a, queries).forward();
}

void attend_block_backward(const Attention& a, std::span<const Query> queries, Accumulator dk,
                           Accumulator dv) {
  Block(a, queries).backward(dk, dv);
}

}  // namespace plait::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::cpu::simd {

Range visible_to_any(std::span<const Query> queries) {
  Range all = {INT64_MAX, 0};
  for (const Query& query : queries) {
    if (query.visible.size() == 0) continue;
    all = {std::min(all.begin, query.visible.begin), std::max(all.end, query.visible.end)};
  }
  return {std::min(all.begin, all.end), all.end};
}

PLAIT_DISPATCH(void, attend_block, (const Attention& a, std::span<const Query> queries),
               (a, queries))
PLAIT_DISPATCH(void, attend_block_backward,
               (const Attention& a, std::span<const Query> queries, Accumulator dk, Accumulator dv),
               (a, queries, dk, dv))

}  // namespace plait::cpu::simd
#endif
