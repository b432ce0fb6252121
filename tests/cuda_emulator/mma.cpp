// cvt.rna.tf32.f32 and mma.sync.m16n8k8, as the PTX manual describes them.
#include "runtime/cuda/kernels/mma.h"

#include <vector_types.h>

#include <bit>
#include <cmath>
#include <cstdint>

#include "cuda_emulator/hooks.h"

extern "C" uint3 threadIdx;

namespace cuda_emulator {
namespace {

float truncated_to_tf32(float x) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(x) & 0xFFFFE000);
}

struct Factors {
  float a[16][8], b[8][8];
};

}  // namespace

float round_to_tf32(float x) {
  if (std::isnan(x)) return NAN;
  return truncated_to_tf32(std::bit_cast<float>(std::bit_cast<uint32_t>(x) + 0x1000));
}

void mma(float (&c)[4], const float (&a)[4], const float (&b)[2]) {
  // A lane can be one instruction ahead of the others, so each warp takes turns with two places.
  static Factors places[32][2];
  static bool turns[1024];
  const unsigned thread = threadIdx.x, group = thread % 32 / 4, member = thread % 4;
  Factors& factors = places[thread / 32][turns[thread] = !turns[thread]];
  for (int i = 0; i < 4; ++i)
    factors.a[group + i % 2 * 8][member + i / 2 * 4] = truncated_to_tf32(a[i]);
  for (int i = 0; i < 2; ++i) factors.b[member + i * 4][group] = truncated_to_tf32(b[i]);
  exchange_in_warp(~0U, 0, 0);
  for (int i = 0; i < 4; ++i) {
    double sum = c[i];
    for (int k = 0; k < 8; ++k)
      sum += double{factors.a[group + i / 2 * 8][k]} * factors.b[k][member * 2 + i % 2];
    c[i] = static_cast<float>(sum);
  }
}

}  // namespace cuda_emulator
