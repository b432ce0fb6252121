// In place of the header that holds the tensor cores' instructions, which only nvcc can compile.
#pragma once

namespace cuda_emulator {

float round_to_tf32(float x);
void mma(float (&c)[4], const float (&a)[4], const float (&b)[2]);

}  // namespace cuda_emulator

namespace plait::cuda::kernels {

using cuda_emulator::mma;
using cuda_emulator::round_to_tf32;

}  // namespace plait::cuda::kernels
