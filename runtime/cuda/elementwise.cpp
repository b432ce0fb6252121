// Element-wise ops become programs, and chains of them one program.
#include <algorithm>
#include <cmath>

#include "builder/scope.h"
#include "ir/convert.h"
#include "plait/op/shape_context.h"
#include "runtime/cuda/map_program.h"
#include "runtime/cuda/rules.h"
#include "runtime/plan/sides.h"

namespace plait::cuda {
namespace {

using kernels::Opcode;
using Register = MapProgram::Register;

// Appends the instructions of one node.
struct Translation {
  MapProgram& p;
  const NodeRef& node;

  /// A known scalar is a constant of the program, and takes no memory on the device.
  static bool is_literal(const Value& value) { return known_value(value) && value.rank() == 0; }

  Register operator[](int i) const {
    const Value value = node.input(i);
    return is_literal(value) ? p.constant(*known_value(value)) : p.input(i, value.dtype());
  }
  DType dtype() const { return node.output().dtype(); }
  const Attributes& attrs() const { return node.attrs(); }
};

using Translator = std::function<void(const Translation&)>;

Translator plain(Opcode op) {
  return [op](const Translation& t) {
    const Register first = t[0];
    t.p.apply(op, first, t.node.input(1) ? t[1] : first);
  };
}

Translator swapped(Opcode op) {
  return [op](const Translation& t) {
    const Register first = t[0];
    t.p.apply(op, t[1], first);
  };
}

Translator folded(Opcode op) {
  return [op](const Translation& t) {
    Register so_far = t[0];
    if (t.node.input_count() == 1) t.p.apply(Opcode::Copy, so_far);
    for (int i = 1; i < t.node.input_count(); ++i) so_far = t.p.apply(op, so_far, t[i]);
  };
}

void translate_clip(const Translation& t) {
  const Register x = t[0];
  const Register raised =
      t.node.input(1) ? t.p.apply(Opcode::Max, x, t[1]) : t.p.apply(Opcode::Copy, x);
  if (t.node.input(2)) t.p.apply(Opcode::Min, raised, t[2]);
}

void translate_pow(const Translation& t) {
  const Register base = t[0], exponent = t[1];
  const DType exponent_type = t.p.dtype(exponent);
  if (!is_float(t.dtype())) {
    const bool is_real = is_float(exponent_type);
    t.p.apply(is_real ? Opcode::PowReal : Opcode::Pow, base,
              t.p.cast(exponent, is_real ? DType::Float64 : DType::Int64));
  } else if (exponent_type == t.dtype()) {
    t.p.apply(Opcode::Pow, base, exponent);
  } else {
    const Register wide_base = t.p.cast(base, DType::Float64);
    t.p.cast(t.p.apply(Opcode::Pow, wide_base, t.p.cast(exponent, DType::Float64)), t.dtype());
  }
}

void translate_erf(const Translation& t) {
  if (is_float(t.dtype())) return plain(Opcode::Erf)(t);
  t.p.cast(t.p.apply(Opcode::Erf, t.p.cast(t[0], DType::Float64)), t.dtype());
}

void translate_is_inf(const Translation& t) {
  const DType wide = widened(t.node.input(0).dtype());
  const Register x = t.p.cast(t[0], wide);
  // Nothing equals NaN.
  const auto detected = [&](const char* flag, double infinity) {
    return t.p.apply(Opcode::Equal, x, t.p.constant(t.attrs().flag(flag) ? infinity : NAN, wide));
  };
  const Register negative = detected("detect_negative", -INFINITY);
  t.p.apply(Opcode::Or, negative, detected("detect_positive", INFINITY));
}

void translate_cast(const Translation& t) {
  const std::string& mode = t.attrs().text("round_mode");
  t.p.cast(t[0], t.dtype(),
           (t.attrs().flag("saturate") ? 0 : kernels::kOverflows) |
               (mode == "down" ? kernels::kRoundsDown : 0) |
               (mode == "nearest" ? kernels::kRoundsToNearest : 0));
}

void translate_bit_cast(const Translation& t) {
  const bool to_bool = t.dtype() == DType::Bool;  // which must hold 0 or 1
  const Register bits = t.p.reinterpret(t[0], to_bool ? DType::UInt8 : t.dtype());
  if (to_bool) t.p.cast(bits, DType::Bool);
}

void translate_where(const Translation& t) {
  const Register condition = t[0], a = t[1];
  t.p.where(condition, a, t[2]);
}

// Flips every bit that the type has.
void translate_not(const Translation& t) {
  const Register x = t[0];
  t.p.apply(Opcode::Xor, x, t.p.constant(Tensor::scalar(int64_t{-1}).astype(t.dtype())));
}

void translate_mod(const Translation& t) {
  plain(t.attrs().flag("fmod") ? Opcode::FMod : Opcode::Mod)(t);
}

void translate_shift(const Translation& t) {
  plain(t.attrs().text("direction") == "LEFT" ? Opcode::ShiftLeft : Opcode::ShiftRight)(t);
}

std::map<std::string, Translator> make_translators() {
  std::map<std::string, Translator> all{{"Greater", swapped(Opcode::Less)},
                                        {"GreaterOrEqual", swapped(Opcode::LessOrEqual)},
                                        {"Max", folded(Opcode::Max)},
                                        {"Min", folded(Opcode::Min)},
                                        {"Clip", translate_clip},
                                        {"Pow", translate_pow},
                                        {"Erf", translate_erf},
                                        {"IsInf", translate_is_inf},
                                        {"Cast", translate_cast},
                                        {"BitCast", translate_bit_cast},
                                        {"Where", translate_where},
                                        {"Not", translate_not},
                                        {"BitwiseNot", translate_not},
                                        {"Mod", translate_mod},
                                        {"BitShift", translate_shift}};
  constexpr std::pair<const char*, Opcode> kPlain[] = {{"Add", Opcode::Add},
                                                       {"Sub", Opcode::Sub},
                                                       {"Mul", Opcode::Mul},
                                                       {"Div", Opcode::Div},
                                                       {"Neg", Opcode::Neg},
                                                       {"Abs", Opcode::Abs},
                                                       {"Sign", Opcode::Sign},
                                                       {"Relu", Opcode::Relu},
                                                       {"Equal", Opcode::Equal},
                                                       {"IsNaN", Opcode::IsNaN},
                                                       {"Less", Opcode::Less},
                                                       {"LessOrEqual", Opcode::LessOrEqual},
                                                       {"And", Opcode::And},
                                                       {"BitwiseAnd", Opcode::And},
                                                       {"Or", Opcode::Or},
                                                       {"BitwiseOr", Opcode::Or},
                                                       {"Xor", Opcode::Xor},
                                                       {"BitwiseXor", Opcode::Xor},
                                                       {"Sqrt", Opcode::Sqrt},
                                                       {"Reciprocal", Opcode::Reciprocal},
                                                       {"Exp", Opcode::Exp},
                                                       {"Expm1", Opcode::Expm1},
                                                       {"Log", Opcode::Log},
                                                       {"Log1p", Opcode::Log1p},
                                                       {"Ceil", Opcode::Ceil},
                                                       {"Floor", Opcode::Floor},
                                                       {"Round", Opcode::Round},
                                                       {"Sigmoid", Opcode::Sigmoid},
                                                       {"Sin", Opcode::Sin},
                                                       {"Asin", Opcode::Asin},
                                                       {"Cos", Opcode::Cos},
                                                       {"Acos", Opcode::Acos},
                                                       {"Tan", Opcode::Tan},
                                                       {"Atan", Opcode::Atan},
                                                       {"Sinh", Opcode::Sinh},
                                                       {"Asinh", Opcode::Asinh},
                                                       {"Cosh", Opcode::Cosh},
                                                       {"Acosh", Opcode::Acosh},
                                                       {"Tanh", Opcode::Tanh},
                                                       {"Atanh", Opcode::Atanh},
                                                       {"ai.graphcore.Atan2", Opcode::Atan2}};
  for (const auto& [name, op] : kPlain) all.emplace(name, plain(op));
  return all;
}

const std::map<std::string, Translator>& translators() {
  static const std::map<std::string, Translator> all = make_translators();
  return all;
}

void fused_shape(ShapeContext& c) {
  c.set_dtype(0, c.attrs().dtype("dtype"));
  Dims shape;
  for (int i = 0; i < c.input_count(); ++i) shape = broadcast(shape, c.shape(i));
  c.set_shape(0, std::move(shape));
}

// `ops` are those that went into it, for people to read.
const Op& fused_op() {
  static const Op op =
      Op("cuda.Elementwise(inputs[any]...; ops: strings, dtype: dtype, code: ints) -> y[any]")
          .shape(fused_shape)
          .with(Trait::Elementwise);
  return op;
}

bool is_fused(const NodeRef& node) {
  return &op_of(node) == &fused_op();
}

// The program's inputs are numbered as the node's.
MapProgram program_of(const NodeRef& node) {
  if (is_fused(node)) return MapProgram(node.attrs().ints("code"));
  MapProgram program;
  translators().at(node.op_name())({program, node});
  return program;
}

Kernel make_kernel(const NodeRef& node, std::vector<bool>& absorbed) {
  for (int i = 0; i < node.input_count() && !is_fused(node); ++i)
    absorbed[i] = node.input(i) && Translation::is_literal(node.input(i));
  return [program = program_of(node)](KernelContext& c) {
    std::vector<Tensor> inputs;
    for (int i = 0; i < c.input_count(); ++i)
      inputs.push_back(c.has_input(i) ? c.input(i) : Tensor());
    program.run(inputs, c.output());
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

// Fusion

bool is_fusable(const NodeRef& node) {
  if (is_fused(node)) return true;
  if (!translators().contains(node.op_name()) || !fits_device(node)) return false;
  // A small result may be a size, which the host has to be able to work out.
  const Fact& result = fact_of(node.output());
  if (result.has_static_shape() && provably_le(product(*result.shape), kMaxTrackedElements))
    return false;
  // Clip's bounds are not broadcast.
  const auto is_scalar = [](const Value& bound) { return !bound || bound.type().shape == Dims(); };
  return !node.is("Clip") || (is_scalar(node.input(1)) && is_scalar(node.input(2)));
}

// Fused, a value that is broadcast afterwards would be computed again for each copy.
bool is_repeated(const Value& link, const Value& result) {
  if (!link.type().shape || !result.type().shape) return false;
  return link.rank() - std::ranges::count(link.shape(), Dim(1)) <
         result.rank() - std::ranges::count(result.shape(), Dim(1));
}

// The one node for `outer` and for `inner`, which gives it `link`; nothing if it would be too big.
Replacement fused(Builder& b, const NodeRef& outer, const NodeRef& inner, const Value& link) {
  MapProgram program;
  std::vector<Value> inputs;
  Strings ops;
  Register linked = 0;
  for (const NodeRef* node : {&inner, &outer}) {
    linked = program.append(program_of(*node), [&](int position) {
      const Value value = node->input(position);
      if (value == link) return linked;
      if (!std::ranges::count(inputs, value)) inputs.push_back(value);
      const auto place = std::ranges::find(inputs, value) - inputs.begin();
      return program.input(static_cast<int>(place), value.dtype());
    });
    const Strings names = is_fused(*node) ? node->attrs().strings("ops") : Strings{node->op_name()};
    ops.insert(ops.end(), names.begin(), names.end());
  }
  if (inputs.empty() || inputs.size() > kernels::kWalkOperands ||
      program.length() > kernels::kMaxInstructions) {
    return std::nullopt;
  }
  const Attributes attrs{
      {"ops", ops}, {"dtype", outer.output().dtype()}, {"code", program.encoded()}};
  return Scope::of(b).add(fused_op(), inputs, attrs);
}

Replacement fuse_chain(Rewriter& b, const NodeRef& node) {
  if (!is_fusable(node)) return std::nullopt;
  const std::vector<Value> inputs = node.inputs();
  for (const Value& link : inputs) {
    if (!link || b.uses(link) != std::ranges::count(inputs, link)) continue;
    const std::optional<NodeRef> source = producer(link);
    if (!source || !is_fusable(*source) || is_repeated(link, node.output())) continue;
    if (Replacement chain = fused(b, node, *source, link)) return chain;
  }
  return std::nullopt;
}

}  // namespace

void add_elementwise(Rules& rules) {
  Strings ops{fused_op().name()};
  for (const auto& [name, translator] : translators()) ops.push_back(name);
  for (const std::string& name : ops) rules.add_maker(name, make_kernel);
  rules.preparations.push_back({"split-inputs", {"Max", "Min"}, split_inputs});
  rules.fusions.push_back({"fuse-elementwise", ops, fuse_chain});
}

}  // namespace plait::cuda
