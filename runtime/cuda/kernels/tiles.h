// Products on the tensor cores between 16 rows in a warp's registers and 32 in shared memory.
#pragma once

#include "runtime/cuda/kernels/common.h"
#include "runtime/cuda/kernels/mma.h"

namespace plait::cuda::kernels {

constexpr int kWarpRows = 16;
constexpr int kTileRows = 32;
constexpr int kTileThreads = kAttentionRows / kWarpRows * kWarp;

/// Which of the block's rows a lane holds: `half` is 0 or 1.
__device__ __forceinline__ int own_row(int half) {
  return int(threadIdx.x / kWarp * kWarpRows + threadIdx.x % kWarp / 4) + 8 * half;
}

/// The four lanes that hold one row are numbered so.
__device__ __forceinline__ int place_in_row() {
  return int(threadIdx.x % 4);
}

__device__ __forceinline__ float across_row(Combine how, float x) {
  x = combine(how, x, __shfl_xor_sync(0xFFFFFFFF, x, 1));
  return combine(how, x, __shfl_xor_sync(0xFFFFFFFF, x, 2));
}

/// The float16 or bfloat16 in the low bits.
__device__ __forceinline__ float widened(unsigned bits, Type type) {
  return type == Type::Float16 ? decode_half(bits) : bit_cast<float>(bits << 16);
}

/// A warp's [16, kColumns], in the layout of mma's results.
template <int kColumns>
struct Sums {
  /// Calls visit(half, column, element) on this lane's share.
  template <class F>
  __device__ __forceinline__ void each(F visit) {
#pragma unroll
    for (int i = 0; i < kColumns / 2; ++i) visit(i / 2 % 2, column_of(i), x[i / 4][i % 4]);
  }

  /// The same, with the other's element as a fourth argument.
  template <class F>
  __device__ __forceinline__ void each_with(const Sums& other, F visit) {
#pragma unroll
    for (int i = 0; i < kColumns / 2; ++i)
      visit(i / 2 % 2, column_of(i), x[i / 4][i % 4], other.x[i / 4][i % 4]);
  }

  __device__ static int column_of(int i) { return i / 4 * 8 + 2 * place_in_row() + i % 2; }

  float x[kColumns / 8][4] = {};
};

/// A sum of mma's products. With kExact, each factor is split into x = high + low, where both are
/// TF32, and all terms but low * low are added, which is within 2^-19 of each product.
template <bool kExact>
struct Product {
  __device__ __forceinline__ void add(const float (&a)[4], const float (&b)[2]) {
    if constexpr (kExact) {
      const float a_high[4] = {high(a[0]), high(a[1]), high(a[2]), high(a[3])};
      const float b_high[2] = {high(b[0]), high(b[1])};
      mma(rest, {low(a[0]), low(a[1]), low(a[2]), low(a[3])}, b_high);
      mma(rest, a_high, {low(b[0]), low(b[1])});
      mma(most, a_high, b_high);
    } else {
      mma(most, a, b);
    }
  }

  /// The low part of an infinity is NaN, and then the high parts tell the answer.
  __device__ __forceinline__ float operator[](int i) const {
    return kExact && rest[i] == rest[i] ? most[i] + rest[i] : most[i];
  }

  __device__ static float high(float x) {
    return bit_cast<float>(bit_cast<unsigned>(x) & ~0x1FFFU);
  }
  __device__ static float low(float x) { return x - high(x); }

  float most[4] = {};
  float rest[4] = {};
};

/// For rows of up to kDepth elements, in multiples of 4. A row is given by its offset, or by
/// kNowhere if it is all zeros.
template <int kDepth, bool kExact>
struct Tiles {
  struct alignas(16) Four {
    float x[4];
  };

  struct Tile {
    /// By the whole block, between two barriers.
    template <class OffsetOf>
    __device__ __forceinline__ void fill(Array array, int depth, OffsetOf offset_of) {
      constexpr int kAtOnce = kTileThreads * 4 / kDepth;
      const int first = int(threadIdx.x) / (kDepth / 4), column = int(threadIdx.x) % (kDepth / 4);
      // All the loads are under way before the first store waits for its own.
      Four loaded[kTileRows / kAtOnce];
#pragma unroll
      for (int i = 0; i < kTileRows / kAtOnce; ++i) {
        const Index offset = 4 * column < depth ? offset_of(first + i * kAtOnce) : kNowhere;
        loaded[i] = offset == kNowhere ? Four{} : load_bits(array, offset / 4 + column);
      }
#pragma unroll
      for (int i = 0; i < kTileRows / kAtOnce; ++i)
        rows[first + i * kAtOnce][column] = decoded(loaded[i], array.type);
    }

    __device__ __forceinline__ float operator()(int row, int column) const {
      return rows[row][column / 4].x[column % 4];
    }

    /// The four spare elements put the lanes of both products on 32 different banks.
    Four rows[kTileRows][kDepth / 4 + 1];
  };

  /// The block's shared memory. It also takes its own 64 rows to the registers and back.
  using Pair = Tile[kAttentionRows / kTileRows];

  /// A warp's 16 rows, in the layout of mma's first operand.
  struct Rows {
    template <class OffsetOf>
    __device__ __forceinline__ Rows(Pair& tiles, Array array, int depth, OffsetOf offset_of) {
      __syncthreads();
#pragma unroll 1
      for (int first = 0; first < kAttentionRows; first += kTileRows)
        tiles[first / kTileRows].fill(array, depth, [&](int i) { return offset_of(first + i); });
      __syncthreads();
      const Tile& tile = tiles[own_row(0) / kTileRows];
#pragma unroll
      for (int i = 0; i < kDepth / 2; ++i)
        x[i / 4][i % 4] = tile(own_row(i % 2) % kTileRows, i / 2 * 4 + place_in_row());
    }

    float x[kDepth / 8][4];
  };

  /// By the whole block, so that neighbouring threads write neighbouring elements.
  template <class OffsetOf>
  __device__ __forceinline__ static void write(Pair& tiles, Sums<kDepth>& sums, Array array,
                                               int depth, OffsetOf offset_of) {
    __syncthreads();
    sums.each([&](int half, int column, float& x) {
      tiles[own_row(0) / kTileRows].rows[own_row(half) % kTileRows][column / 4].x[column % 4] = x;
    });
    __syncthreads();
#pragma unroll 1
    for (int row = threadIdx.x / kWarp; row < kAttentionRows; row += kTileThreads / kWarp) {
      const Index offset = offset_of(row);
      if (offset == kNowhere) break;
#pragma unroll 1
      for (int column = threadIdx.x % kWarp; column < depth; column += kWarp)
        store(array, offset + column, tiles[row / kTileRows](row % kTileRows, column));
    }
  }

  /// rows @ tile^T
  __device__ __forceinline__ static Sums<kTileRows> dots(const Rows& rows, const Tile& tile,
                                                         int depth) {
    const int g = threadIdx.x % kWarp / 4, t = place_in_row();
    Product<kExact> products[kTileRows / 8];
#pragma unroll
    for (int k = 0; k < kDepth; k += 8) {
      if (k % kSkipped == 0 && k >= depth) break;
#pragma unroll
      for (int n = 0; n < kTileRows; n += 8)
        products[n / 8].add(rows.x[k / 8], {tile(n + g, k + t), tile(n + g, k + t + 4)});
    }
    Sums<kTileRows> sums;
#pragma unroll
    for (int i = 0; i < kTileRows / 2; ++i) sums.x[i / 4][i % 4] = products[i / 4][i % 4];
    return sums;
  }

  /// sums += weights @ tile. A lane has the weights of columns 2t and 2t + 1, where mma wants t and
  /// t + 4. The order of terms is free, so the tile's rows are read in that order instead.
  __device__ __forceinline__ static void add_weighted(Sums<kDepth>& sums,
                                                      const Sums<kTileRows>& weights,
                                                      const Tile& tile, int depth) {
    const int g = threadIdx.x % kWarp / 4, t = place_in_row();
#pragma unroll
    for (int n = 0; n < kDepth; n += 8) {
      if (n % kSkipped == 0 && n >= depth) break;
      // The tensor cores truncate as they add, so the long sum over all tiles is kept from them.
      Product<kExact> product;
#pragma unroll
      for (int k = 0; k < kTileRows; k += 8) {
        const float (&w)[4] = weights.x[k / 8];
        product.add({rounded(w[0]), rounded(w[2]), rounded(w[1]), rounded(w[3])},
                    {tile(k + 2 * t, n + g), tile(k + 2 * t + 1, n + g)});
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) sums.x[n / 8][i] += product[i];
    }
  }

 private:
  // Columns beyond the depth are zeros, and are skipped in runs of so many.
  static constexpr int kSkipped = 32;

  __device__ __forceinline__ static float rounded(float x) { return kExact ? x : round_to_tf32(x); }

  // Four 16-bit elements take up the first two places.
  __device__ __forceinline__ static Four load_bits(Array array, Index i) {
    if (array.type == Type::Float32) return static_cast<const Four*>(array.data)[i];
    const Bits bits = static_cast<const Bits*>(array.data)[i];
    return {{bit_cast<float>(unsigned(bits)), bit_cast<float>(unsigned(bits >> 32))}};
  }

  __device__ __forceinline__ static Four decoded(const Four& bits, Type type) {
    if (type == Type::Float32)
      return {{rounded(bits.x[0]), rounded(bits.x[1]), rounded(bits.x[2]), rounded(bits.x[3])}};
    const unsigned low = bit_cast<unsigned>(bits.x[0]), high = bit_cast<unsigned>(bits.x[1]);
    return {{widened(low, type), widened(low >> 16, type), widened(high, type),
             widened(high >> 16, type)}};
  }
};

}  // namespace plait::cuda::kernels
