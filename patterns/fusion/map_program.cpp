#include "patterns/fusion/map_program.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace plait {
namespace {

bool computes(const MapInstruction& instruction) {
  return operand_count(instruction.op) > 0;
}

}  // namespace

MapProgram::MapProgram(const Ints& encoded) {
  for (auto next = encoded.begin(); next != encoded.end();) {
    MapInstruction& instruction = code_.emplace_back();
    instruction.op = static_cast<MapOp>(*next++);
    instruction.dtype = static_cast<DType>(*next++);
    for (int& operand : instruction.operands) operand = static_cast<int>(*next++);
    instruction.bits = *next++;
  }
}

Ints MapProgram::encoded() const {
  Ints numbers;
  for (const auto& [op, dtype, operands, bits] : code_) {
    numbers.insert(numbers.end(), {int64_t(op), int64_t(dtype), operands[0], operands[1],
                                   operands[2], int64_t(bits)});
  }
  return numbers;
}

// An input or a constant takes one register, however often it is read.
MapProgram::Register MapProgram::add(const MapInstruction& instruction) {
  const auto known = computes(instruction) ? code_.end() : std::ranges::find(code_, instruction);
  const auto place = static_cast<Register>(known - code_.begin());
  if (place == length()) code_.push_back(instruction);
  return place;
}

MapProgram::Register MapProgram::input(int position, DType dtype) {
  return add({MapOp::Input, dtype, {position}});
}

MapProgram::Register MapProgram::constant(const Tensor& scalar) {
  MapInstruction instruction{MapOp::Constant, scalar.dtype()};
  std::memcpy(&instruction.bits, scalar.raw(), size_of(scalar.dtype()));
  return add(instruction);
}

MapProgram::Register MapProgram::constant(double number, DType dtype) {
  return constant(Tensor::scalar(number).astype(dtype));
}

MapProgram::Register MapProgram::apply(const MapFunction& function, Register a) {
  const std::array settings{function.alpha, function.beta};
  return add({function.op, dtype(a), {a, a, a}, std::bit_cast<uint64_t>(settings)});
}

MapProgram::Register MapProgram::apply(MapOp op, Register a, Register b) {
  const bool is_test =
      op == MapOp::Equal || op == MapOp::Less || op == MapOp::LessOrEqual || op == MapOp::IsNaN;
  return add({op, is_test ? DType::Bool : dtype(a), {a, b, a}});
}

MapProgram::Register MapProgram::where(Register condition, Register a, Register b) {
  return add({MapOp::Where, dtype(a), {condition, a, b}});
}

MapProgram::Register MapProgram::cast(Register a, DType to, unsigned char rules) {
  return add({dtype(a) == to ? MapOp::Copy : MapOp::Cast, to, {a, a, a}, rules});
}

MapProgram::Register MapProgram::reinterpret(Register a, DType to) {
  return add({MapOp::Copy, to, {a, a, a}});
}

MapProgram::Register MapProgram::append(const MapProgram& other,
                                        const std::function<Register(int)>& input) {
  std::vector<Register> moved;
  for (MapInstruction instruction : other.code_) {
    if (computes(instruction)) {
      for (int& operand : instruction.operands) operand = moved[operand];
    }
    moved.push_back(instruction.op == MapOp::Input ? input(instruction.operands[0])
                                                   : add(instruction));
  }
  return moved.back();
}

int MapProgram::input_count() const {
  return static_cast<int>(std::ranges::count(code_, MapOp::Input, &MapInstruction::op));
}

int MapProgram::computation_count() const {
  return static_cast<int>(std::ranges::count_if(code_, computes));
}

}  // namespace plait
