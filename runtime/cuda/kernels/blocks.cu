// Block-quantised weights, which stay so in the device's memory.
#include "runtime/cuda/kernels/common.h"

namespace plait::cuda::kernels {
namespace {

// Number i of those that are packed from the lowest bits up.
__device__ __forceinline__ int unpacked(const unsigned char* bytes, int bits, Index i) {
  return bytes[i * bits >> 3] >> (i * bits & 7) & ((1 << bits) - 1);
}

struct Block {
  __device__ Block(const BlockWeights& w, Index column, Index block)
      : bytes(w.packed + (column * w.blocks + block) * (w.block_size * w.bits / 8)),
        bits(w.bits),
        scale(load<float>(w.scales, column * w.blocks + block)),
        zero(float(1 << (w.bits - 1))) {
    if (!w.zeros.data) return;
    if (is_real(w.zeros.type)) {
      zero = load<float>(w.zeros, column * w.blocks + block);
    } else {
      const auto* zeros = static_cast<const unsigned char*>(w.zeros.data);
      zero = float(unpacked(zeros + column * ((w.blocks * bits + 7) / 8), bits, block));
    }
  }

  __device__ float operator[](int i) const {
    return (float(unpacked(bytes, bits, i)) - zero) * scale;
  }

  const unsigned char* bytes;
  int bits;
  float scale;
  float zero;
};

__global__ void dequantize(const __grid_constant__ Dequantize a) {
  for (Index i = first_item(); i < a.w.columns * a.w.depth; i += item_step()) {
    const Index column = i / a.w.depth;
    const int k = int(i - column * a.w.depth);
    store(a.y, i, Block(a.w, column, k / a.w.block_size)[k % a.w.block_size]);
  }
}

// A warp takes a column, and each lane 8 neighbouring weights at a time, which share a block.
__global__ void multiply_blocks(const __grid_constant__ InTeams<MultiplyBlocks> a) {
  constexpr int kRun = 8;
  const Team team(a.lanes);
  for (Index column = team.first; column < a.w.columns; column += team.step) {
    float sums[kMostBlockRows] = {};
    for (int first = team.lane * kRun; first < a.w.depth; first += team.lanes * kRun) {
      const Block block(a.w, column, first / a.w.block_size);
      const int within = first % a.w.block_size;
      for (int i = 0; i < kRun && first + i < a.w.depth; ++i) {
        const float weight = block[within + i];
#pragma unroll
        for (int row = 0; row < kMostBlockRows; ++row) {
          if (row < a.rows)
            sums[row] = fmaf(weight, load<float>(a.a, row * a.w.depth + first + i), sums[row]);
        }
      }
    }
#pragma unroll
    for (int row = 0; row < kMostBlockRows; ++row) {
      if (row >= a.rows) break;
      const float sum = team.reduce(Combine::Sum, sums[row]);
      if (team.lane == 0) store(a.y, row * a.w.columns + column, sum);
    }
  }
}

}  // namespace

cudaError_t launch(const Dequantize& a, cudaStream_t stream) {
  return start(dequantize, grid_for(a.w.columns * a.w.depth), a, stream);
}

cudaError_t launch(const MultiplyBlocks& a, cudaStream_t stream) {
  return start_teams(multiply_blocks, a.w.columns, kWarp, a, stream);
}

}  // namespace plait::cuda::kernels
