#include "runtime/cuda/map_program.h"

#include <algorithm>
#include <cstdlib>

#include "runtime/cuda/axes.h"
#include "runtime/cuda/generated_kernels.h"
#include "runtime/cuda/rules.h"

namespace plait::cuda {
namespace {

// On fewer elements than these, a launch takes about as long however its kernel was made.
constexpr int64_t kCompiledChain = 1 << 15;
constexpr int64_t kCompiledSingleOp = 1 << 20;

int64_t smallest_compiled_chain() {
  static const char* const given = std::getenv("PLAIT_CUDA_FUSE_FROM");
  return given ? std::atoll(given) : kCompiledChain;
}

bool repays_compiling(const MapProgram& program, int64_t elements) {
  const bool is_chain = program.computation_count() > 1;
  return elements >= (is_chain ? smallest_compiled_chain() : kCompiledSingleOp);
}

kernels::Map kernel_form(const MapProgram& program) {
  kernels::Map map{.length = program.length()};
  for (int k = 0; k < map.length; ++k) {
    const auto& [op, dtype, operands, bits] = program.code()[k];
    const DType from = operand_count(op) > 0 ? program.dtype(operands[0]) : dtype;
    map.code[k] = {op, static_cast<kernels::Type>(from), static_cast<kernels::Type>(dtype),
                   static_cast<unsigned char>(op == MapOp::Cast ? bits : 0)};
    std::ranges::copy(operands, map.code[k].operands);
    map.constants[k] = bits;
  }
  return map;
}

}  // namespace

bool fits_kernel(const MapProgram& program) {
  const auto is_missing = [](const MapInstruction& instruction) {
    return instruction.op == MapOp::RoundToFloat16 || instruction.op == MapOp::RoundToBFloat16;
  };
  return program.length() <= kernels::kMaxInstructions &&
         program.input_count() <= kernels::kWalkOperands &&
         std::ranges::none_of(program.code(), is_missing);
}

void run_program(const MapProgram& program, const std::vector<Tensor>& inputs, Tensor& output) {
  require(fits_kernel(program) && inputs.size() <= kernels::kWalkOperands,
          "no kernel runs this element-wise program of {} instructions", program.length());
  kernels::Map map = kernel_form(program);
  std::vector<Shape> shapes;
  for (const Tensor& input : inputs) shapes.push_back(input.shape());

  const bool compiles = repays_compiling(program, output.size()) && can_generate_kernels();
  int64_t done = 0;
  const auto launch_part = [&](const kernels::Walk& walk, const Ints& offsets) {
    map.walk = walk;
    for (size_t k = 0; k < inputs.size(); ++k) {
      if (inputs[k].is_cuda()) map.inputs[k] = address(inputs[k], offsets[k]);
    }
    map.output = address(output, done);
    done += walk.count;
    compiles ? launch_generated(map) : launch(map);
  };
  Axes::broadcasting(output.shape(), shapes).for_each_walk(launch_part);
}

}  // namespace plait::cuda
