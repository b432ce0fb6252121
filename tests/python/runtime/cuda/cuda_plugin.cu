// A plug-in with a CUDA kernel, as a user would write it. test_cuda_plugin.py loads it.
#include <cuda_runtime.h>
#include <plait/plugin.h>

namespace {

using namespace plait;

__global__ void rotate(const float* x, float* y, int64_t count, int64_t steps) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) y[(i + steps) % count] = x[i];
}

void launch_rotate(const KernelContext& c, const float* x, float* y, int64_t steps) {
  constexpr unsigned kThreads = 64;
  int64_t count = c.input(0).size();
  void* arguments[] = {&x, &y, &count, &steps};
  const cudaError_t status = cudaLaunchKernel(rotate, (count + kThreads - 1) / kThreads, kThreads,
                                              arguments, 0, static_cast<cudaStream_t>(c.stream()));
  require(status == cudaSuccess, "{}", cudaGetErrorString(status));
}

// In two launches, so that it needs scratch memory.
void rotate_on_cuda(KernelContext& c) {
  const int64_t steps = c.ints(1)[0];
  require(steps >= 0, "steps must be 0 or more, got {}", steps);
  auto* halfway = static_cast<float*>(c.scratch(c.input(0).bytes()));
  launch_rotate(c, c.input(0).data<float>(), halfway, steps / 2);
  launch_rotate(c, halfway, c.output().data<float>(), steps - steps / 2);
}

}  // namespace

PLAIT_PLUGIN(r) {
  r.define("com.example.Rotate<float16|float32>(x, steps[int64]) -> y")
      .shape(same_shape)
      .kernel([](KernelContext&) { fail("this op runs only on CUDA"); })
      .cuda(rotate_on_cuda)
      .with(Trait::Widened)
      .no_gradient("it is not trained through");
}
