// Attention that never holds all the scores, and its gradient. A block keeps 64 queries, or 64
// keys, in registers, and passes the others through shared memory. Nothing is added with atomics.
#include "runtime/cuda/kernels/tiles.h"

namespace plait::cuda::kernels {
namespace {

struct Span {
  __device__ bool has(int i) const { return begin <= i && i < end; }

  int begin;
  int end;
};

__device__ __forceinline__ Index clamped(Index x, Index least, Index most) {
  return x < least ? least : x > most ? most : x;
}

// What is subtracted from scores whose greatest is `top`, so that no exponential overflows.
__device__ __forceinline__ float shift_for(float top) {
  return top == -infinity() ? 0 : top;
}

// Inlined, it would stand in the code once for each of a lane's scores.
__device__ __noinline__ float tanh_of_ratio(float x, float cap) {
  return tanhf(x / cap);
}

// What the masks need to know of a row.
struct Query {
  Span visible;
  Index bias;
  Index keep;
};

struct Score {
  float value;
  /// Of the value, by the dot product.
  float slope;
};

// One key head of one sample. Its rows are the queries of all the heads that share it, with the
// heads of one token together.
struct Head {
  __device__ Head(const Attention& a, Index number)
      : a(a), number(number), sample(number / a.key_heads), head(number % a.key_heads) {
    constexpr Index kFar = Index(1) << 40;
    if (a.offsets.array.data) offset = clamped(of_sample(a.offsets), -kFar, kFar);
    length = a.lengths.array.data ? int(clamped(of_sample(a.lengths), 0, a.keys)) : a.keys;
  }

  __device__ Index of_sample(const Matrices& m) const {
    return static_cast<const Index*>(m.array.data)[sample * m.sample];
  }

  __device__ Index row_in(const Matrices& m, int row) const {
    if (row >= a.rows()) return kNowhere;
    return sample * m.sample + (head * a.sharing + row % a.sharing) * m.head +
           row / a.sharing * m.row;
  }

  // The offsets of the rows, or the keys, from `first` on.
  __device__ auto rows_in(const Matrices& m, int first) const {
    return [this, &m, first](int i) { return row_in(m, first + i); };
  }

  __device__ auto keys_in(const Matrices& m, int first, int end) const {
    const Index start = sample * m.sample + head * m.head + first * m.row;
    return [start, &m, count = end - first](int i) {
      return i < count ? start + i * m.row : kNowhere;
    };
  }

  __device__ Index place_of(int row) const { return number * a.rows() + row; }

  __device__ Span keys_of(int first_row, int last_row) const {
    if (!a.offsets.array.data) return {0, length};
    const Index first = a.window > 0 ? offset + first_row / a.sharing - a.window + 1 : 0;
    return {int(clamped(first, 0, length)),
            int(clamped(offset + last_row / a.sharing + 1, 0, length))};
  }

  __device__ Span keys_of_block(int first_row) const {
    return keys_of(first_row, int(clamped(first_row + kAttentionRows, 0, a.rows())) - 1);
  }

  __device__ Span rows_of_block(int first_key) const {
    if (first_key >= length) return {0, 0};
    if (!a.offsets.array.data) return {0, a.rows()};
    const Index end = a.window > 0 ? first_key + kAttentionRows - 1 - offset + a.window : a.queries;
    return {int(clamped(first_key - offset, 0, a.queries)) * a.sharing,
            int(clamped(end, 0, a.queries)) * a.sharing};
  }

  __device__ Query query(int row) const {
    if (row >= a.rows()) return {};
    return {keys_of(row, row), row_in(a.bias, row), row_in(a.keep, row)};
  }

  __device__ __forceinline__ Score score(const Query& query, int key, float dot) const {
    const Score hidden = {-infinity(), 0};
    if (!query.visible.has(key)) return hidden;
    Score s = {a.scale * dot, a.scale};
    if (a.softcap > 0) {
      const float bent = tanh_of_ratio(s.value, a.softcap);
      s = {a.softcap * bent, a.scale * (1 - bent * bent)};
    }
    const auto* keep = static_cast<const bool*>(a.keep.array.data);
    if (keep && !keep[query.keep + key * a.keep.column]) s = {a.fill, 0};
    if (!a.bias.array.data) return s;
    const auto [data, type] = a.bias.array;
    const Index at = query.bias + key * a.bias.column;
    const float bias = type == Type::Float32
                           ? static_cast<float*>(data)[at]
                           : widened(static_cast<unsigned short*>(data)[at], type);
    return a.masked_to_zero && bias == -infinity() ? hidden : Score{s.value + bias, s.slope};
  }

  // From the sum of a row's exponentials, after the shift for `top`.
  __device__ Attention::Weighting weighting(int row, float top, float total) const {
    float shift = shift_for(top);
    if (a.sink.array.data) {
      const float sink = load<float>(a.sink.array, row_in(a.sink, row));
      shift = shift_for(fmaxf(top, sink));
      total = total * expf(top - shift) + expf(sink - shift);
    }
    const bool is_zero =
        (a.nan_to_zero && !(total > 0)) || ((a.masked_to_zero || a.keys == 0) && total == 0);
    return {shift, is_zero ? 0 : 1 / total};
  }

  const Attention& a;
  Index number;
  Index sample;
  Index head;
  Index offset = 0;
  int length;
};

__device__ __forceinline__ float weighted(const Attention::Weighting& w, float score, float x) {
  return w.factor == 0 ? 0 : x * expf(score - w.shift) * w.factor;
}

// The blocks with the last rows start first, since causal ones have the most keys.
struct Block {
  __device__ Block(Index number, int rows)
      : head(number / blocks_for(rows)),
        first(int(blocks_for(rows) - 1 - number % blocks_for(rows)) * kAttentionRows) {}

  Index head;
  int first;
};

template <int kDepth, bool kExact>
__global__ void __launch_bounds__(kTileThreads) attend(const __grid_constant__ Attention a) {
  using T = Tiles<kDepth, kExact>;
  __shared__ typename T::Pair tiles;
  auto &keys = tiles[0], &values = tiles[1];
  const Block block(blockIdx.x / a.parts, a.rows());
  const Head head(a, block.head);
  const int part = int(blockIdx.x % a.parts);
  const int rows[2] = {block.first + own_row(0), block.first + own_row(1)};
  const bool has_rows = block.first + int(threadIdx.x / kWarp * kWarpRows) < a.rows();
  const Query queries[2] = {head.query(rows[0]), head.query(rows[1])};
  const typename T::Rows q(tiles, a.q.array, a.depth, head.rows_in(a.q, block.first));

  // The softmax so far, relative to each row's greatest score. A lane has its share of the totals.
  float tops[2] = {-infinity(), -infinity()}, totals[2] = {};
  Sums<kDepth> sums;
  const Span seen = head.keys_of_block(block.first);
  for (int first = seen.begin + part * kTileRows; first < seen.end; first += a.parts * kTileRows) {
    __syncthreads();
    keys.fill(a.k.array, a.depth, head.keys_in(a.k, first, seen.end));
    values.fill(a.v.array, a.value_depth, head.keys_in(a.v, first, seen.end));
    __syncthreads();
    if (!has_rows) continue;

    Sums<kTileRows> scores = T::dots(q, keys, a.depth);
    float highest[2] = {tops[0], tops[1]}, decays[2];
    scores.each([&](int half, int i, float& x) {
      x = head.score(queries[half], first + i, x).value;
      highest[half] = fmaxf(highest[half], x);
    });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float top = across_row(Combine::Max, highest[half]);
      decays[half] = expf(tops[half] - shift_for(top));
      totals[half] *= decays[half];
      tops[half] = top;
    }
    scores.each([&](int half, int, float& x) {
      x = expf(x - shift_for(tops[half]));
      totals[half] += x;
    });
    sums.each([&](int half, int, float& x) { x *= decays[half]; });
    T::add_weighted(sums, scores, values, a.value_depth);
  }

  const auto partial_of = [&](int row) {
    return row < a.rows() ? (head.place_of(row) * a.parts + part) * a.partial_size() : kNowhere;
  };
  float factors[2] = {1, 1};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float total = across_row(Combine::Sum, totals[half]);
    if (rows[half] >= a.rows()) continue;
    if (a.parts == 1) {
      const Attention::Weighting weighting = head.weighting(rows[half], tops[half], total);
      factors[half] = weighted(weighting, tops[half], 1);
      if (place_in_row() == 0) a.weightings[head.place_of(rows[half])] = weighting;
    } else if (place_in_row() == 0) {
      a.partials[partial_of(rows[half]) + a.value_depth] = tops[half];
      a.partials[partial_of(rows[half]) + a.value_depth + 1] = total;
    }
  }
  sums.each([&](int half, int, float& x) { x = factors[half] == 0 ? 0 : x * factors[half]; });
  T::write(tiles, sums, a.parts == 1 ? a.y.array : Array{a.partials, Type::Float32}, a.value_depth,
           [&](int i) {
             return a.parts == 1 ? head.row_in(a.y, block.first + i) : partial_of(block.first + i);
           });
}

__global__ void join_parts(const __grid_constant__ Attention a) {
  for (Index i = first_item(); i < a.heads() * a.rows() * a.value_depth; i += item_step()) {
    const Index place = i / a.value_depth;
    const int row = int(place % a.rows()), column = int(i % a.value_depth);
    const Head head(a, place / a.rows());
    const float* partials = a.partials + place * a.parts * a.partial_size();
    float top = -infinity(), total = 0, sum = 0;
    for (int part = 0; part < a.parts; ++part)
      top = fmaxf(top, partials[part * a.partial_size() + a.value_depth]);
    for (int part = 0; part < a.parts; ++part) {
      const float* partial = partials + part * a.partial_size();
      const float decay = expf(partial[a.value_depth] - shift_for(top));
      total += decay * partial[a.value_depth + 1];
      sum += decay * partial[column];
    }
    const Attention::Weighting weighting = head.weighting(row, top, total);
    store(a.y.array, head.row_in(a.y, row) + column, weighted(weighting, top, sum));
    if (column == 0) a.weightings[place] = weighting;
  }
}

// The gradient. With the weights p and dp = dy @ v^T, that of the scores is p * (dp - mean), where
// mean = sum(p * dp) = sum(dy * y).

struct GradientRow {
  Query query;
  Attention::Weighting weighting;
  float mean;

  __device__ __forceinline__ float weight(const Score& score) const {
    return score.value == -infinity() ? 0 : weighted(weighting, score.value, 1);
  }
  __device__ __forceinline__ float slope(const Score& score, float dp) const {
    const float factor = score.slope == 0 ? 0 : weight(score) * score.slope;
    return factor == 0 ? 0 : factor * (dp - mean);
  }
};

// Also leaves the means for the keys' kernels.
template <int kDepth, bool kExact>
__global__ void __launch_bounds__(kTileThreads)
    query_gradient(const __grid_constant__ Attention a) {
  using T = Tiles<kDepth, kExact>;
  __shared__ typename T::Pair tiles;
  auto &keys = tiles[0], &values = tiles[1];
  const Block block(blockIdx.x, a.rows());
  const Head head(a, block.head);
  GradientRow rows[2] = {};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = block.first + own_row(half);
    const Index dy = head.row_in(a.dy, row), y = head.row_in(a.y, row);
    float mean = 0;
#pragma unroll 1
    for (int i = place_in_row(); row < a.rows() && i < a.value_depth; i += 4)
      mean += load<float>(a.dy.array, dy + i) * load<float>(a.y.array, y + i);
    mean = across_row(Combine::Sum, mean);
    if (row >= a.rows()) continue;
    rows[half] = {head.query(row), a.weightings[head.place_of(row)], mean};
    if (place_in_row() == 0) a.means[head.place_of(row)] = mean;
  }
  const typename T::Rows q(tiles, a.q.array, a.depth, head.rows_in(a.q, block.first));
  const typename T::Rows dy(tiles, a.dy.array, a.value_depth, head.rows_in(a.dy, block.first));

  Sums<kDepth> sums;
  const Span seen = head.keys_of_block(block.first);
  for (int first = seen.begin; first < seen.end; first += kTileRows) {
    __syncthreads();
    keys.fill(a.k.array, a.depth, head.keys_in(a.k, first, seen.end));
    values.fill(a.v.array, a.value_depth, head.keys_in(a.v, first, seen.end));
    __syncthreads();
    Sums<kTileRows> slopes = T::dots(q, keys, a.depth);
    slopes.each_with(T::dots(dy, values, a.value_depth), [&](int half, int i, float& x, float dp) {
      x = rows[half].slope(head.score(rows[half].query, first + i, x), dp);
    });
    T::add_weighted(sums, slopes, keys, a.depth);
  }
  T::write(tiles, sums, a.dq.array, a.depth, head.rows_in(a.dq, block.first));
}

// dk = slopes^T @ q, or dv = weights^T @ dy. Both at once would not fit in the registers.
template <int kDepth, bool kExact, bool kOfValues>
__global__ void __launch_bounds__(kTileThreads) key_gradient(const __grid_constant__ Attention a) {
  using T = Tiles<kDepth, kExact>;
  __shared__ typename T::Pair tiles;
  auto &queries = tiles[0], &dy = tiles[1];
  __shared__ GradientRow rows[kTileRows];
  const Block block(blockIdx.x, a.keys);
  const Head head(a, block.head);
  const auto own = [&](const Matrices& m) { return head.keys_in(m, block.first, a.keys); };
  const typename T::Rows k(tiles, a.k.array, a.depth, own(a.k));
  const typename T::Rows v(tiles, a.v.array, kOfValues ? 0 : a.value_depth, own(a.v));

  Sums<kDepth> sums;
  const Span seeing = head.rows_of_block(block.first);
  for (int first = seeing.begin; first < seeing.end; first += kTileRows) {
    __syncthreads();
    queries.fill(a.q.array, a.depth, head.rows_in(a.q, first));
    dy.fill(a.dy.array, a.value_depth, head.rows_in(a.dy, first));
    if (const int row = first + int(threadIdx.x); threadIdx.x < kTileRows) {
      const Index place = head.place_of(row);
      rows[threadIdx.x] = row < a.rows()
                              ? GradientRow{head.query(row), a.weightings[place], a.means[place]}
                              : GradientRow{};
    }
    __syncthreads();
    const auto score = [&](int half, int i, float dot) {
      return head.score(rows[i].query, block.first + own_row(half), dot);
    };
    Sums<kTileRows> terms = T::dots(k, queries, a.depth);
    if constexpr (kOfValues) {
      terms.each([&](int half, int i, float& x) { x = rows[i].weight(score(half, i, x)); });
      T::add_weighted(sums, terms, dy, a.value_depth);
    } else {
      terms.each_with(T::dots(v, dy, a.value_depth), [&](int half, int i, float& x, float dp) {
        x = rows[i].slope(score(half, i, x), dp);
      });
      T::add_weighted(sums, terms, queries, a.depth);
    }
  }
  const Matrices& result = kOfValues ? a.dv : a.dk;
  T::write(tiles, sums, result.array, kOfValues ? a.value_depth : a.depth, own(result));
}

template <int kDepth, bool kExact>
cudaError_t start_all(const Attention& a, cudaStream_t stream) {
  cudaError_t status = cudaSuccess;
  const auto then = [&](void (*kernel)(Attention), Grid grid) {
    if (status == cudaSuccess) status = start(kernel, grid, a, stream);
  };
  const auto grid_of = [&](int rows, int parts = 1) {
    return Grid{unsigned(a.heads() * blocks_for(rows) * parts), kTileThreads};
  };
  if (!a.is_gradient) {
    then(attend<kDepth, kExact>, grid_of(a.rows(), a.parts));
    if (a.parts > 1) then(join_parts, grid_for(a.heads() * a.rows() * a.value_depth));
  } else {
    then(query_gradient<kDepth, kExact>, grid_of(a.rows()));
    then(key_gradient<kDepth, kExact, false>, grid_of(a.keys));
    then(key_gradient<kDepth, kExact, true>, grid_of(a.keys));
  }
  return status;
}

}  // namespace

cudaError_t launch(const Attention& a, cudaStream_t stream) {
  constexpr int kHalf = kDeepestHead / 2;
  if (a.depth <= kHalf && a.value_depth <= kHalf)
    return (a.is_exact ? start_all<kHalf, true> : start_all<kHalf, false>)(a, stream);
  return (a.is_exact ? start_all<kDeepestHead, true> : start_all<kDeepestHead, false>)(a, stream);
}

}  // namespace plait::cuda::kernels
