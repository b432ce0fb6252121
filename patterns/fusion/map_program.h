#pragma once

#include <array>
#include <bit>
#include <functional>
#include <vector>

#include "patterns/fusion/map_op.h"
#include "plait/attributes.h"

namespace plait {

constexpr int operand_count(MapOp op) {
  return (op >= MapOp::Copy) + (op >= MapOp::Add) + (op == MapOp::Where);
}

struct MapInstruction {
  MapOp op;
  /// Of the result.
  DType dtype;
  /// Earlier instructions, with the first in place of any that it lacks. An Input has its position.
  std::array<int, 3> operands = {};
  /// A Constant's element, a Cast's rules, or alpha and beta.
  uint64_t bits = 0;

  MapFunction function() const {
    const auto [alpha, beta] = std::bit_cast<std::array<float, 2>>(bits);
    return {op, alpha, beta};
  }
  bool operator==(const MapInstruction&) const = default;
};

/// A function of one element of each of several tensors, which every back end can be asked to run.
/// Each method appends an instruction and returns its register; the last gives the result.
class MapProgram {
 public:
  using Register = int;

  MapProgram() = default;
  /// From what encoded() gives.
  explicit MapProgram(const Ints& encoded);
  Ints encoded() const;

  Register input(int position, DType dtype);
  Register constant(const Tensor& scalar);
  Register constant(double number, DType dtype);
  Register apply(const MapFunction& function, Register a);
  Register apply(MapOp op, Register a) { return apply(op, a, a); }
  Register apply(MapOp op, Register a, Register b);
  Register where(Register condition, Register a, Register b);
  Register cast(Register a, DType dtype, unsigned char rules = 0);
  /// The same bits as another type of that width.
  Register reinterpret(Register a, DType dtype);
  /// Appends another program, given the register of each of its inputs.
  Register append(const MapProgram& other, const std::function<Register(int position)>& input);

  const std::vector<MapInstruction>& code() const { return code_; }
  DType dtype(Register a) const { return code_[a].dtype; }
  int length() const { return static_cast<int>(code_.size()); }
  int input_count() const;
  /// How many instructions are neither inputs nor constants.
  int computation_count() const;

 private:
  Register add(const MapInstruction& instruction);

  std::vector<MapInstruction> code_;
};

}  // namespace plait
