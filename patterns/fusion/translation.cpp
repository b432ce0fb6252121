#include "patterns/fusion/translation.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "ir/convert.h"
#include "ir/op.h"

namespace plait {
namespace {

// Activations

using Activation = std::optional<MapFunction> (*)(const NodeRef&);

// With the node's alpha and beta, if it has them.
template <MapOp op>
std::optional<MapFunction> with_settings(const NodeRef& node) {
  const auto setting = [&](const AttributeHandle<double>& name) {
    return static_cast<float>(value_or(node.attrs(), name));
  };
  return MapFunction{op, setting(attr::alpha), setting(attr::beta)};
}

std::optional<MapFunction> relu_function(const NodeRef&) {
  return MapFunction{MapOp::Clamp, 0, INFINITY};
}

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

template <MapOp exact, MapOp approximate>
std::optional<MapFunction> by_approximation(const NodeRef& node) {
  const std::string& form = node.attrs()[attr::approximate];
  if (form != "none" && form != "tanh") return std::nullopt;
  return MapFunction{form == "tanh" ? approximate : exact};
}

const std::map<std::string, Activation>& activations() {
  static const std::map<std::string, Activation> all{
      {op::Relu, relu_function},
      {op::Clip, clip_function},
      {op::Sigmoid, with_settings<MapOp::Sigmoid>},
      {op::Tanh, with_settings<MapOp::Tanh>},
      {op::LeakyRelu, with_settings<MapOp::LeakyRelu>},
      {op::HardSigmoid, with_settings<MapOp::HardSigmoid>},
      {op::HardSwish, with_settings<MapOp::HardSwish>},
      {op::Swish, with_settings<MapOp::Swish>},
      {op::Gelu, by_approximation<MapOp::Gelu, MapOp::GeluTanh>}};
  return all;
}

// Other ops

using Register = MapProgram::Register;

// Appends the instructions of one node.
struct Translation {
  MapProgram& p;
  const NodeRef& node;

  Register operator[](int i) const {
    const Value value = node.input(i);
    const bool is_literal = known_value(value) && value.rank() == 0;
    return is_literal ? p.constant(*known_value(value)) : p.input(i, value.dtype());
  }
  DType dtype() const { return node.output().dtype(); }
  const Attributes& attrs() const { return node.attrs(); }
};

using Translator = std::function<void(const Translation&)>;

Translator plain(MapOp op) {
  return [op](const Translation& t) {
    const Register first = t[0];
    t.p.apply(op, first, t.node.input(1) ? t[1] : first);
  };
}

Translator swapped(MapOp op) {
  return [op](const Translation& t) {
    const Register first = t[0];
    t.p.apply(op, t[1], first);
  };
}

Translator folded(MapOp op) {
  return [op](const Translation& t) {
    Register so_far = t[0];
    if (t.node.input_count() == 1) t.p.apply(MapOp::Copy, so_far);
    for (int i = 1; i < t.node.input_count(); ++i) so_far = t.p.apply(op, so_far, t[i]);
  };
}

void translate_clip(const Translation& t) {
  const Register x = t[0];
  const Register raised =
      t.node.input(1) ? t.p.apply(MapOp::Max, x, t[1]) : t.p.apply(MapOp::Copy, x);
  if (t.node.input(2)) t.p.apply(MapOp::Min, raised, t[2]);
}

void translate_pow(const Translation& t) {
  const Register base = t[0], exponent = t[1];
  const DType exponent_type = t.p.dtype(exponent);
  if (!is_float(t.dtype())) {
    const bool is_real = is_float(exponent_type);
    t.p.apply(is_real ? MapOp::PowReal : MapOp::Pow, base,
              t.p.cast(exponent, is_real ? DType::Float64 : DType::Int64));
  } else if (exponent_type == t.dtype()) {
    t.p.apply(MapOp::Pow, base, exponent);
  } else {
    const Register wide_base = t.p.cast(base, DType::Float64);
    t.p.cast(t.p.apply(MapOp::Pow, wide_base, t.p.cast(exponent, DType::Float64)), t.dtype());
  }
}

void translate_erf(const Translation& t) {
  if (is_float(t.dtype())) return plain(MapOp::Erf)(t);
  t.p.cast(t.p.apply(MapOp::Erf, t.p.cast(t[0], DType::Float64)), t.dtype());
}

void translate_is_inf(const Translation& t) {
  const DType wide = widened(t.node.input(0).dtype());
  const Register x = t.p.cast(t[0], wide);
  // Nothing equals NaN.
  const auto detected = [&](const AttributeHandle<bool>& flag, double infinity) {
    return t.p.apply(MapOp::Equal, x, t.p.constant(t.attrs()[flag] ? infinity : NAN, wide));
  };
  const Register negative = detected(attr::detect_negative, -INFINITY);
  t.p.apply(MapOp::Or, negative, detected(attr::detect_positive, INFINITY));
}

void translate_cast(const Translation& t) {
  const std::string& mode = t.attrs()[attr::round_mode];
  t.p.cast(t[0], t.dtype(),
           (t.attrs()[attr::saturate] ? 0 : kOverflows) | (mode == "down" ? kRoundsDown : 0) |
               (mode == "nearest" ? kRoundsToNearest : 0));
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
  t.p.apply(MapOp::Xor, x, t.p.constant(Tensor::scalar(int64_t{-1}).astype(t.dtype())));
}

void translate_mod(const Translation& t) {
  plain(t.attrs()[attr::fmod] ? MapOp::FMod : MapOp::Mod)(t);
}

void translate_shift(const Translation& t) {
  plain(t.attrs()[attr::direction] == "LEFT" ? MapOp::ShiftLeft : MapOp::ShiftRight)(t);
}

void translate_gelu_slope(const Translation& t) {
  const auto slope = by_approximation<MapOp::GeluSlope, MapOp::GeluTanhSlope>(t.node);
  if (slope && t.dtype() == DType::Float32) t.p.apply(*slope, t[0]);
}

std::map<std::string, Translator> make_translators() {
  std::map<std::string, Translator> all{{op::Greater, swapped(MapOp::Less)},
                                        {op::GreaterOrEqual, swapped(MapOp::LessOrEqual)},
                                        {op::Max, folded(MapOp::Max)},
                                        {op::Min, folded(MapOp::Min)},
                                        {op::Clip, translate_clip},
                                        {op::Pow, translate_pow},
                                        {op::Erf, translate_erf},
                                        {op::IsInf, translate_is_inf},
                                        {op::Cast, translate_cast},
                                        {op::BitCast, translate_bit_cast},
                                        {op::Where, translate_where},
                                        {op::GeluSlope, translate_gelu_slope},
                                        {op::BitwiseNot, translate_not},
                                        {op::Mod, translate_mod},
                                        {op::BitShift, translate_shift}};
  constexpr std::pair<OpHandle, MapOp> kPlain[] = {{op::Add, MapOp::Add},
                                                   {op::Sub, MapOp::Sub},
                                                   {op::Mul, MapOp::Mul},
                                                   {op::Div, MapOp::Div},
                                                   {op::Not, MapOp::Not},
                                                   {op::Neg, MapOp::Neg},
                                                   {op::Abs, MapOp::Abs},
                                                   {op::Sign, MapOp::Sign},
                                                   {op::Relu, MapOp::Relu},
                                                   {op::Equal, MapOp::Equal},
                                                   {op::IsNaN, MapOp::IsNaN},
                                                   {op::Less, MapOp::Less},
                                                   {op::LessOrEqual, MapOp::LessOrEqual},
                                                   {op::And, MapOp::And},
                                                   {op::BitwiseAnd, MapOp::And},
                                                   {op::Or, MapOp::Or},
                                                   {op::BitwiseOr, MapOp::Or},
                                                   {op::Xor, MapOp::Xor},
                                                   {op::BitwiseXor, MapOp::Xor},
                                                   {op::Sqrt, MapOp::Sqrt},
                                                   {op::Reciprocal, MapOp::Reciprocal},
                                                   {op::Exp, MapOp::Exp},
                                                   {op::Expm1, MapOp::Expm1},
                                                   {op::Log, MapOp::Log},
                                                   {op::Log1p, MapOp::Log1p},
                                                   {op::Ceil, MapOp::Ceil},
                                                   {op::Floor, MapOp::Floor},
                                                   {op::Round, MapOp::Round},
                                                   {op::Sigmoid, MapOp::Sigmoid},
                                                   {op::Sin, MapOp::Sin},
                                                   {op::Asin, MapOp::Asin},
                                                   {op::Cos, MapOp::Cos},
                                                   {op::Acos, MapOp::Acos},
                                                   {op::Tan, MapOp::Tan},
                                                   {op::Atan, MapOp::Atan},
                                                   {op::Sinh, MapOp::Sinh},
                                                   {op::Asinh, MapOp::Asinh},
                                                   {op::Cosh, MapOp::Cosh},
                                                   {op::Acosh, MapOp::Acosh},
                                                   {op::Tanh, MapOp::Tanh},
                                                   {op::Atanh, MapOp::Atanh},
                                                   {op::graphcore::Atan2, MapOp::Atan2}};
  for (const auto& [name, op] : kPlain) all.emplace(name, plain(op));
  return all;
}

const std::map<std::string, Translator>& translators() {
  static const std::map<std::string, Translator> all = make_translators();
  return all;
}

bool holds_numbers(const Value& value) {
  const DType dtype = value.dtype();
  return fact_of(value).is_tensor() &&
         (is_float(dtype) || is_integer(dtype) || dtype == DType::Bool);
}

}  // namespace

Strings translated_ops() {
  Strings ops = activation_ops();
  for (const auto& [op, translator] : translators()) {
    if (!activations().contains(op)) ops.push_back(op);
  }
  return ops;
}

std::optional<MapProgram> translate(const NodeRef& node) {
  const auto fits = [](const Value& input) { return !input || holds_numbers(input); };
  if (!holds_numbers(node.output()) || !std::ranges::all_of(node.inputs(), fits))
    return std::nullopt;
  MapProgram program;
  const Translation translation{program, node};
  if (const std::optional<MapFunction> activation = activation_function(node)) {
    program.apply(*activation, translation[0]);
  } else if (const auto entry = translators().find(node.op_name()); entry != translators().end()) {
    entry->second(translation);
  }
  return program.length() > 0 ? std::optional(program) : std::nullopt;
}

Strings activation_ops() {
  Strings ops;
  for (const auto& [op, activation] : activations()) ops.push_back(op);
  return ops;
}

std::optional<MapFunction> activation_function(const NodeRef& node) {
  const auto entry = activations().find(node.op_name());
  if (entry == activations().end() || node.output().dtype() != DType::Float32) return std::nullopt;
  return entry->second(node);
}

}  // namespace plait
