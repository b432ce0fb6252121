#include "runtime/cuda/map_program.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "runtime/cuda/axes.h"
#include "runtime/cuda/generated_kernels.h"
#include "runtime/cuda/rules.h"

namespace plait::cuda {
namespace {

using kernels::Instruction;
using kernels::Opcode;
using kernels::Type;

// On fewer elements than these, a launch takes about as long however its kernel was made.
constexpr int64_t kCompiledChain = 1 << 15;
constexpr int64_t kCompiledSingleOp = 1 << 20;

int64_t smallest_compiled_chain() {
  static const char* const given = std::getenv("PLAIT_CUDA_FUSE_FROM");
  return given ? std::atoll(given) : kCompiledChain;
}

bool computes(const Instruction& instruction) {
  return instruction.op != Opcode::Input && instruction.op != Opcode::Constant;
}

}  // namespace

MapProgram::MapProgram(const Ints& encoded) {
  for (size_t i = 0; i + 1 < encoded.size(); i += 2) {
    Instruction instruction;
    std::memcpy(&instruction, &encoded[i], sizeof(instruction));
    add(instruction, encoded[i + 1]);
  }
}

Ints MapProgram::encoded() const {
  static_assert(sizeof(Instruction) <= sizeof(int64_t));
  Ints numbers;
  for (int i = 0; i < length(); ++i) {
    std::memcpy(&numbers.emplace_back(), &code_[i], sizeof(Instruction));
    numbers.push_back(static_cast<int64_t>(constants_[i]));
  }
  return numbers;
}

MapProgram::Register MapProgram::add(Instruction instruction, kernels::Bits constant) {
  code_.push_back(instruction);
  constants_.push_back(constant);
  return length() - 1;
}

MapProgram::Register MapProgram::add(Opcode op, DType dtype, Register a, Register b, Register c) {
  const auto byte = [](Register operand) { return static_cast<unsigned char>(operand); };
  return add({op, code_[a].to, static_cast<Type>(dtype), 0, {byte(a), byte(b), byte(c)}});
}

MapProgram::Register MapProgram::input(int position, DType dtype) {
  for (Register known = 0; known < length(); ++known) {
    if (code_[known].op == Opcode::Input && code_[known].operands[0] == position) return known;
  }
  const auto type = static_cast<Type>(dtype);
  return add({Opcode::Input, type, type, 0, {static_cast<unsigned char>(position)}});
}

MapProgram::Register MapProgram::constant(const Tensor& scalar) {
  const auto type = static_cast<Type>(scalar.dtype());
  return add({Opcode::Constant, type, type}, bits_of(scalar));
}

MapProgram::Register MapProgram::constant(double number, DType dtype) {
  return constant(Tensor::scalar(number).astype(dtype));
}

MapProgram::Register MapProgram::apply(Opcode op, Register a, Register b) {
  const bool is_test =
      op == Opcode::Equal || op == Opcode::Less || op == Opcode::LessOrEqual || op == Opcode::IsNaN;
  return add(op, is_test ? DType::Bool : dtype(a), a, b, a);
}

MapProgram::Register MapProgram::where(Register condition, Register a, Register b) {
  return add(Opcode::Where, dtype(a), condition, a, b);
}

MapProgram::Register MapProgram::cast(Register a, DType to, unsigned char rules) {
  const Register result = add(dtype(a) == to ? Opcode::Copy : Opcode::Cast, to, a, a, a);
  code_[result].rules = rules;
  return result;
}

MapProgram::Register MapProgram::reinterpret(Register a, DType to) {
  return add(Opcode::Copy, to, a, a, a);
}

MapProgram::Register MapProgram::append(const MapProgram& other,
                                        const std::function<Register(int)>& input) {
  std::vector<Register> moved;
  for (int i = 0; i < other.length(); ++i) {
    Instruction instruction = other.code_[i];
    if (computes(instruction)) {
      for (unsigned char& operand : instruction.operands) operand = moved[operand];
    }
    moved.push_back(instruction.op == Opcode::Input ? input(instruction.operands[0])
                                                    : add(instruction, other.constants_[i]));
  }
  return moved.back();
}

bool MapProgram::repays_compiling(int64_t elements) const {
  const bool is_chain = std::ranges::count_if(code_, computes) > 1;
  return elements >= (is_chain ? smallest_compiled_chain() : kCompiledSingleOp);
}

void MapProgram::run(const std::vector<Tensor>& inputs, Tensor& output) const {
  require(length() <= kernels::kMaxInstructions && inputs.size() <= kernels::kWalkOperands,
          "an element-wise program of {} instructions is too long", length());
  kernels::Map map{.length = length()};
  std::ranges::copy(code_, map.code);
  std::ranges::copy(constants_, map.constants);
  std::vector<Shape> shapes;
  for (const Tensor& input : inputs) shapes.push_back(input.shape());

  const bool compiles = repays_compiling(output.size()) && can_generate_kernels();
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
