// Element-wise ops run as programs, alone or in chains.
#include "patterns/fusion/elementwise.h"

#include "patterns/fusion/translation.h"
#include "runtime/cuda/map_program.h"
#include "runtime/cuda/rules.h"

namespace plait::cuda {
namespace {

bool has_program(const NodeRef& node) {
  const std::optional<MapProgram> program = program_of(node);
  return program && fits_kernel(*program);
}

Kernel make_kernel(const NodeRef& node, std::vector<bool>& absorbed) {
  const MapProgram program = *program_of(node);
  for (int i = 0; i < node.input_count(); ++i)
    absorbed[i] = node.input(i) && known_value(node.input(i));
  for (const MapInstruction& instruction : program.code()) {
    if (instruction.op == MapOp::Input) absorbed[instruction.operands[0]] = false;
  }
  return [program, absorbed](KernelContext& c) {
    std::vector<Tensor> inputs;
    for (int i = 0; i < c.input_count(); ++i)
      inputs.push_back(c.has_input(i) && !absorbed[i] ? c.input(i) : Tensor());
    run_program(program, inputs, c.output());
  };
}

// Max(a, b, c, ...) -> Max(Max(a, b, ...), ...), where there are more inputs than a kernel takes.
Replacement split_inputs(Rewriter& b, const NodeRef& node) {
  if (node.input_count() <= kernels::kWalkOperands) return std::nullopt;
  Value so_far = node.input(0);
  for (int i = 1; i < node.input_count(); ++i)
    so_far = b.op(node.op_name(), {so_far, node.input(i)});
  return so_far;
}

}  // namespace

void add_elementwise(Rules& rules) {
  const Pattern fusion = elementwise_fusion(kTarget);
  for (const std::string& op : fusion.ops) rules.add_maker(op, make_kernel).only_if(has_program);
  rules.preparations.push_back({"split-inputs", {op::Max, op::Min}, split_inputs});
  rules.closing.push_back(fusion);
}

}  // namespace plait::cuda
