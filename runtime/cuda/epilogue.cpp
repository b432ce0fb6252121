#include "runtime/cuda/epilogue.h"

#include "builder/scope.h"
#include "patterns/fusion/elementwise.h"
#include "patterns/fusion/epilogue.h"
#include "runtime/cuda/map_program.h"

namespace plait::cuda {
namespace {

// Input 0 is the product, and the others are numbered as the node's.
MapProgram epilogue_program(DType dtype, bool has_bias, bool has_residual,
                            const Attributes& attrs) {
  MapProgram program;
  const auto read = [&](int input) {
    const MapProgram::Register x = program.input(input, dtype);
    return dtype == DType::Float32 ? x : program.cast(x, DType::Float32);
  };
  MapProgram::Register y = read(0);
  if (has_bias) y = program.apply(MapOp::Add, y, read(Bias));
  if (has_residual) y = program.apply(MapOp::Add, y, read(Residual));
  if (attrs.has(attr::activation)) y = program.apply(activation_of(attrs), y);
  if (dtype != DType::Float32) program.cast(y, dtype);
  return program;
}

}  // namespace

Tensor optional_input(const KernelContext& c, int input) {
  return c.has_input(input) ? c.input(input) : Tensor();
}

MapOp activation_kind(const Attributes& attrs) {
  const bool is_relu = attrs.has(attr::activation) && attrs[attr::activation] == op::Relu;
  return is_relu ? MapOp::Relu : activation_of(attrs).op;
}

void apply_epilogue(KernelContext& c) {
  if (!c.has_input(Bias) && !c.has_input(Residual) && !c.attrs().has(attr::activation)) return;
  Tensor& y = c.output();
  run_program(epilogue_program(y.dtype(), c.has_input(Bias), c.has_input(Residual), c.attrs()),
              {y, Tensor(), optional_input(c, Bias), optional_input(c, Residual)}, y);
}

Replacement split_epilogue(Builder& b, const NodeRef& product, bool addends_too) {
  const bool moves_bias = addends_too && product.input(Bias);
  const bool moves_residual = addends_too && product.input(Residual);
  if (!moves_bias && !moves_residual && !product.attrs().has(attr::activation)) return std::nullopt;
  std::vector<Value> inputs = product.inputs(), kept = inputs;
  if (addends_too) kept.resize(Bias);
  Attributes attrs = product.attrs();
  attrs.erase(attr::activation).erase(attr::function_floats);
  inputs[0] = Scope::of(b).add(op_of(product), kept, attrs, {.name = node_of(product).name});
  const MapProgram program =
      epilogue_program(inputs[0].dtype(), moves_bias, moves_residual, product.attrs());
  return add_program(b, program, inputs, {"Epilogue"});
}

}  // namespace plait::cuda
