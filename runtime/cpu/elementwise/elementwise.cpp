// Element-wise ops on float32 and bool become tile programs, and chains of them one program.
#include "runtime/cpu/elementwise/elementwise.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "builder/scope.h"
#include "runtime/cpu/elementwise/tile_program.h"
#include "runtime/cpu/rules.h"

namespace plait::cpu {
namespace {

using simd::MapFunction;
using simd::MapOp;

// The ops whose attributes do not matter. Booleans are 0 and 1, so logic is arithmetic.
const std::map<std::string, MapOp, std::less<>>& plain_ops() {
  static const std::map<std::string, MapOp, std::less<>> ops{
      {"Abs", MapOp::Abs},
      {"Neg", MapOp::Neg},
      {"Sign", MapOp::Sign},
      {"Reciprocal", MapOp::Reciprocal},
      {"Sqrt", MapOp::Sqrt},
      {"Exp", MapOp::Exp},
      {"Log", MapOp::Log},
      {"Expm1", MapOp::Expm1},
      {"Log1p", MapOp::Log1p},
      {"Erf", MapOp::Erf},
      {"Tanh", MapOp::Tanh},
      {"Sin", MapOp::Sin},
      {"Cos", MapOp::Cos},
      {"Floor", MapOp::Floor},
      {"Ceil", MapOp::Ceil},
      {"Round", MapOp::Round},
      {"Sigmoid", MapOp::Sigmoid},
      {"HardSwish", MapOp::HardSwish},
      {"IsNaN", MapOp::IsNaN},
      {"Not", MapOp::Not},
      {"Add", MapOp::Add},
      {"Sub", MapOp::Sub},
      {"Mul", MapOp::Mul},
      {"Div", MapOp::Div},
      {"Pow", MapOp::Pow},
      {"Max", MapOp::Max},
      {"Min", MapOp::Min},
      {"And", MapOp::Min},
      {"Or", MapOp::Max},
      {"Equal", MapOp::Equal},
      {"Less", MapOp::Less},
      {"LessOrEqual", MapOp::LessOrEqual},
      {"Greater", MapOp::Greater},
      {"GreaterOrEqual", MapOp::GreaterOrEqual},
      {"Where", MapOp::Where},
      {kRoundToFloat16, MapOp::RoundToFloat16},
      {kRoundToBFloat16, MapOp::RoundToBFloat16}};
  return ops;
}

const Strings kOpsWithSettings = {"Relu",  "Clip", "LeakyRelu", "HardSigmoid",
                                  "Swish", "Gelu", "GeluSlope", "Cast"};

std::optional<MapFunction> clip_function(const NodeRef& node) {
  float bounds[] = {-INFINITY, INFINITY};
  for (int i = 0; i < 2; ++i) {
    if (!node.input(i + 1)) continue;
    const std::optional<double> bound = known_scalar(node.input(i + 1));
    if (!bound || std::isnan(*bound)) return std::nullopt;
    bounds[i] = static_cast<float>(*bound);
  }
  return MapFunction{MapOp::Clamp, bounds[0], bounds[1]};
}

std::optional<MapFunction> function_with_settings(const NodeRef& node) {
  const auto real = [&](const char* name) { return static_cast<float>(node.attrs().real(name)); };
  if (node.is("Relu")) return MapFunction{MapOp::Clamp, 0, INFINITY};
  if (node.is("Clip")) return clip_function(node);
  if (node.is("LeakyRelu")) return MapFunction{MapOp::LeakyRelu, real("alpha")};
  if (node.is("HardSigmoid")) return MapFunction{MapOp::HardSigmoid, real("alpha"), real("beta")};
  if (node.is("Swish")) return MapFunction{MapOp::Swish, real("alpha")};
  if (node.is("Gelu")) {
    const std::string& form = node.attrs().text("approximate");
    if (form == "none" || form == "tanh")
      return MapFunction{form == "tanh" ? MapOp::GeluTanh : MapOp::Gelu};
  }
  if (node.is("GeluSlope")) {
    const bool is_exact = node.attrs().text("approximate") == "none";
    return MapFunction{is_exact ? MapOp::GeluSlope : MapOp::GeluTanhSlope};
  }
  if (node.is("Cast") && node.input(0).dtype() == DType::Bool) return MapFunction{MapOp::Copy};
  return std::nullopt;
}

void elementwise_shape(ShapeContext& c) {
  c.set_dtype(0, c.attrs().dtype("dtype"));
  Dims shape = c.shape(0);
  for (int i = 1; i < c.input_count(); ++i) shape = broadcast(shape, c.shape(i));
  c.set_shape(0, std::move(shape));
}

const Op& elementwise_op() {
  static const Op op = Op("cpu.Elementwise(inputs[float32|bool]...; ops: strings, dtype: "
                          "dtype, code: ints, constants: floats) -> y[any]")
                           .shape(elementwise_shape)
                           .with(Trait::Elementwise);
  return op;
}

struct Chain {
  std::vector<Value> inputs;
  TileProgram program;
  /// The ops that went into it, for people to read.
  Strings ops;

  int input_register(const Value& value) const {
    return static_cast<int>(std::ranges::find(inputs, value) - inputs.begin());
  }

  void add_input(const Value& value) {
    if (input_register(value) == std::ssize(inputs)) inputs.push_back(value);
  }

  /// Appends another chain's instructions, given the register that each of its inputs is in.
  void append(const Chain& other, const std::function<int(const Value&)>& register_of) {
    const int shift = static_cast<int>(inputs.size() + program.size() - other.inputs.size());
    for (TileInstruction instruction : other.program) {
      for (int k = 0; k < simd::operand_count(instruction.function.op); ++k) {
        int& operand = instruction.operands[k];
        operand = operand < std::ssize(other.inputs) ? register_of(other.inputs[operand])
                                                     : operand + shift;
      }
      program.push_back(instruction);
    }
    ops.insert(ops.end(), other.ops.begin(), other.ops.end());
  }

  Results emit(Builder& b, DType dtype) const {
    return Scope::of(b).add(elementwise_op(), inputs,
                            encode(program).set("ops", ops).set("dtype", dtype));
  }
};

Chain chain_of(const NodeRef& node) {
  return {node.inputs(), decode(node.attrs()), node.attrs().strings("ops")};
}

Replacement vectorize(Rewriter& b, const NodeRef& node) {
  const std::optional<MapFunction> function = vector_function(node);
  if (!function) return std::nullopt;
  Chain chain{.program = {{*function}}, .ops = {node.op_name()}};
  for (int k = 0; k < simd::operand_count(function->op); ++k) {
    chain.add_input(node.input(k));
    chain.program[0].operands[k] = chain.input_register(node.input(k));
  }
  return chain.emit(b, node.output().dtype());
}

// Fused, a value that is broadcast afterwards would be computed again for each copy.
bool is_broadcast(const Value& input, const Value& output) {
  if (!input.type().shape || !output.type().shape) return false;
  const auto long_axes = [](const Value& value) {
    return value.rank() - std::ranges::count(value.shape(), Dim(1));
  };
  return long_axes(input) < long_axes(output);
}

Replacement fuse_chain(Rewriter& b, const NodeRef& node) {
  const Chain outer = chain_of(node);
  for (const Value& link : outer.inputs) {
    const std::optional<NodeRef> source = b.sole_producer(link, elementwise_op().name());
    if (!source || is_broadcast(link, node.output())) continue;
    const Chain inner = chain_of(*source);
    Chain fused{inner.inputs};
    for (const Value& input : outer.inputs) {
      if (input != link) fused.add_input(input);
    }
    if (fused.inputs.size() + inner.program.size() + outer.program.size() > kMaxTileRegisters)
      continue;
    fused.append(inner, [&](const Value& input) { return fused.input_register(input); });
    const int link_register = static_cast<int>(fused.inputs.size() + fused.program.size()) - 1;
    fused.append(outer, [&](const Value& input) {
      return input == link ? link_register : fused.input_register(input);
    });
    return fused.emit(b, node.output().dtype());
  }
  return std::nullopt;
}

}  // namespace

std::optional<MapFunction> vector_function(const NodeRef& node) {
  const auto fits = [](const Value& value) {
    return !value || (fact_of(value).is_tensor() &&
                      (value.dtype() == DType::Float32 || value.dtype() == DType::Bool));
  };
  const auto plain = plain_ops().find(node.op_name());
  const bool is_plain = plain != plain_ops().end();
  if (!is_plain && !std::ranges::count(kOpsWithSettings, node.op_name())) return std::nullopt;
  if (!fits(node.output()) || !std::ranges::all_of(node.inputs(), fits)) return std::nullopt;
  if (!is_plain) return function_with_settings(node);
  if (std::ssize(node_of(node).inputs) != simd::operand_count(plain->second)) return std::nullopt;
  return MapFunction{plain->second};
}

void add_elementwise(Rules& rules) {
  Strings ops = kOpsWithSettings;
  for (const auto& entry : plain_ops()) ops.push_back(entry.first);
  std::ranges::copy_if(ops, std::back_inserter(rules.lowered_ops),
                       [](const std::string& op) { return registry().find(op); });
  rules.closing.push_back({kVectorize, ops, vectorize});
  rules.closing.push_back({"fuse-elementwise", {elementwise_op().name()}, fuse_chain});
  rules.kernels.push_back({elementwise_op().name(), [](const NodeRef& node, std::vector<bool>&) {
                             return tile_kernel(decode(node.attrs()));
                           }});
}

}  // namespace plait::cpu
