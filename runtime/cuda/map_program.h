#pragma once

#include <functional>
#include <vector>

#include "plait/attributes.h"
#include "runtime/cuda/kernels/types.h"

namespace plait::cuda {

/// A function of one element of each of several tensors. Each method appends an instruction and
/// returns its register; the last gives the result.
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
  Register apply(kernels::Opcode op, Register a) { return apply(op, a, a); }
  Register apply(kernels::Opcode op, Register a, Register b);
  Register where(Register condition, Register a, Register b);
  Register cast(Register a, DType dtype, unsigned char rules = 0);
  /// The same bits as another type of that width.
  Register reinterpret(Register a, DType dtype);
  /// Appends another program, given the register of each of its inputs.
  Register append(const MapProgram& other, const std::function<Register(int position)>& input);

  DType dtype(Register a) const { return static_cast<DType>(code_[a].to); }
  int length() const { return static_cast<int>(code_.size()); }

  /// The inputs are broadcast to the output, which may be one of them.
  void run(const std::vector<Tensor>& inputs, Tensor& output) const;

 private:
  Register add(kernels::Instruction instruction, kernels::Bits constant = 0);
  Register add(kernels::Opcode op, DType dtype, Register a, Register b, Register c);
  bool repays_compiling(int64_t elements) const;

  std::vector<kernels::Instruction> code_;
  std::vector<kernels::Bits> constants_;
};

}  // namespace plait::cuda
