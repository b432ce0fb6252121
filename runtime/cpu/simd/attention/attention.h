// The vector loops of attention. Each takes some queries that share a matrix of keys and one of
// values, and reads those where they lie. ops/nn/fused_attention.h has the formulas.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <span>

#include "runtime/cpu/product/matrix.h"

namespace plait::cpu::simd {

struct Query {
  const float* q;
  /// Its rows of the masks, or null.
  const float* bias = nullptr;
  const bool* keep = nullptr;
  /// The keys that it may see.
  Range visible;
  float sink = -INFINITY;
  /// Where its result goes: y, or the gradient of q.
  float* result;
  /// For gradients. The last two may be null.
  const float* dy = nullptr;
  float *dsink = nullptr, *dbias = nullptr;
};

struct Attention {
  int64_t keys, depth, value_depth;
  MatrixView k = {}, v = {};
  /// From one element of a query's row to the next. That of a mask is 1, or 0 for a single number.
  int64_t q_step, bias_step, keep_step;
  float scale, fill, softcap;
  bool nan_to_zero, masked_to_zero;
};

/// The least range that has the visible keys of all.
Range visible_to_any(std::span<const Query> queries);

// Many queries: each has a lane of the vectors.

constexpr int64_t kQueriesInBlock = 64;

void attend_block(const Attention& a, std::span<const Query> queries);

/// Rows of floats to add to.
struct Accumulator {
  float* data;
  int64_t stride;
};
void attend_block_backward(const Attention& a, std::span<const Query> queries, Accumulator dk,
                           Accumulator dv);

// Few queries: the keys are cut into spans, whose partial results are then merged.

constexpr int64_t kMostFewQueries = 16, kKeysInSpan = 64;

/// The floats of one query's partial result.
constexpr int64_t partial_size(int64_t value_depth) {
  return (value_depth + 2 + 15) / 16 * 16;
}
/// Keys and values that are needed next.
using Upcoming = std::array<std::span<const float>, 2>;
constexpr size_t kFloatsInLine = 16;
inline void read_ahead(std::span<const float> floats) {
  for (size_t i = 0; i < floats.size(); i += kFloatsInLine) __builtin_prefetch(&floats[i], 0, 2);
}
void attend_span(const Attention& a, std::span<const Query> queries, Range keys,
                 const Upcoming& upcoming, float* partials);
/// The query's partial results are `stride` floats apart.
void merge_spans(const Attention& a, const Query& query, const float* partials, int64_t stride,
                 int64_t count);

/// Turns `pairs` pairs of each of `rows` rows: two halves, or with `interleaved`, neighbours. The
/// rest of a row, up to `depth`, is copied. All rows take the same angles.
struct Rotation {
  int64_t depth, pairs;
  bool interleaved;
  /// Whether cos and sin have a number for each feature, rather than for each pair.
  bool has_wide_tables;
};
void rotate(const Rotation& rotation, const float* x, const float* cos, const float* sin, float* y,
            int64_t rows);

}  // namespace plait::cpu::simd
