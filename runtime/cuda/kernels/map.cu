// The interpreter of element-wise programs, for tensors too small to repay compiling one.
#include "runtime/cuda/kernels/common.h"

namespace plait::cuda::kernels {
namespace {

__global__ void interpret(const __grid_constant__ Map a) {
  const int width = width_of(a.code[a.length - 1].to);
  Bits results[kMaxInstructions];
  for (Index i = first_item(); i < a.walk.count; i += item_step()) {
    for (int k = 0; k < a.length; ++k) {
      const Instruction step = a.code[k];
      const int first = step.operands[0];
      if (step.op == MapOp::Input) {
        results[k] = read(a.inputs[first], width_of(step.to), locate(a.walk, first, i));
      } else if (step.op == MapOp::Constant) {
        results[k] = a.constants[k];
      } else {
        results[k] = apply(step, results[first], results[step.operands[1]],
                           results[step.operands[2]], a.constants[k]);
      }
    }
    write(a.output, width, i, results[a.length - 1]);
  }
}

}  // namespace

cudaError_t launch(const Map& map, cudaStream_t stream) {
  return start(interpret, grid_for(map.walk.count), map, stream);
}

}  // namespace plait::cuda::kernels
