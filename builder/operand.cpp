// Operands: how numbers, lists and tensors become values of the type that an op needs.
#include <cmath>

#include "builder/scope.h"
#include "ir/convert.h"
#include "plait/op/node.h"

namespace plait {

struct Operand::Literal {
  /// If this is none, the literal is `dims`.
  Tensor tensor;
  Dims dims = {};
  bool scalar = false;
  /// Whether it takes the element type that the op needs.
  bool adapts = true;
};

Operand::Operand() = default;
Operand::Operand(const Value& value) : value_(value) {}
Operand::Operand(const Results& results) : value_(results) {}
Operand::Operand(const Tensor& tensor)
    : literal_(std::make_shared<Literal>(Literal{.tensor = tensor, .adapts = false})) {}
Operand::Operand(const Dim& dim) : literal_(std::make_shared<Literal>(Literal{{}, {dim}, true})) {}
Operand::Operand(std::initializer_list<Dim> dims) : Operand(Dims(dims)) {}
Operand::Operand(const Dims& dims) : literal_(std::make_shared<Literal>(Literal{{}, dims})) {}
Operand::Operand(const Ints& ints) : Operand(to_dims(ints)) {}

Operand Operand::numbers(const Tensor& tensor) {
  Operand operand;
  operand.literal_ = std::make_shared<Literal>(Literal{tensor});
  return operand;
}

struct OperandResolver {
  /// Undefined if the operand is absent, or adapts.
  static DType fixed_dtype(const Operand& operand) {
    if (operand.value_) return operand.value_.dtype();
    const bool fixed = operand.literal_ && !operand.literal_->adapts;
    return fixed ? operand.literal_->tensor.dtype() : DType::Undefined;
  }

  /// The type that a literal takes if nothing decides otherwise.
  static DType natural_dtype(const Operand::Literal& literal) {
    if (literal.tensor.kind() == Kind::None) return DType::Int64;
    return is_float(literal.tensor.dtype()) ? DType::Float32 : literal.tensor.dtype();
  }

  static DType shared_dtype(const Signature& signature, const Operands& operands) {
    DType natural = DType::Undefined;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (signature.input(i).types) continue;
      if (const DType dtype = fixed_dtype(operands[i]); dtype != DType::Undefined) return dtype;
      if (operands[i].literal_ && !is_float(natural))
        natural = natural_dtype(*operands[i].literal_);
    }
    const bool needs_float = is_integer(natural) && !signature.shared.allows(natural);
    return needs_float ? DType::Float32 : natural;
  }

  static DType dtype_for(const Operand::Literal& literal, const Parameter& parameter,
                         DType shared) {
    if (!parameter.types) return shared;
    const DType natural = natural_dtype(literal);
    const TypeSet& allowed = *parameter.types;
    if (natural == DType::Float32 && shared == DType::Float64 && allowed.allows(shared))
      return shared;
    if (allowed.allows(natural) || !is_integer(natural)) return natural;
    if (allowed.only_dtype() != DType::Undefined) return allowed.only_dtype();
    return allowed.allows(DType::Float32) ? DType::Float32 : natural;
  }

  static Value make(Builder& b, const Operand::Literal& literal, DType dtype) {
    if (!literal.adapts) return b.constant(literal.tensor.clone());
    if (literal.tensor.kind() == Kind::None && !is_static(literal.dims)) {
      return as_type(b, Scope::of(b).dim_values(literal.dims, literal.scalar), dtype);
    }
    Tensor numbers = literal.tensor;
    if (numbers.kind() == Kind::None) {
      const Shape shape = literal.scalar ? Shape{} : Shape{std::ssize(literal.dims)};
      numbers = Tensor(shape, to_shape(literal.dims));
    }
    if (numbers.dtype() == dtype) return b.constant(numbers.clone());
    require(numbers.dtype() != DType::String && dtype != DType::String,
            "{} cannot stand for a value of type {}", numbers, dtype);
    const Tensor converted = numbers.astype(dtype);
    require(is_float(dtype) || to_floats(converted) == to_floats(numbers),
            "the numbers {} cannot be held in {}", to_floats(numbers), dtype);
    return b.constant(converted);
  }

  static std::vector<Value> resolve(Builder& b, const Op& op, const Operands& operands) {
    const Signature& signature = op.signature;
    require(operands.empty() || !signature.inputs.empty(), "{}: takes no inputs", op.name());
    std::vector<Value> values;
    std::optional<DType> shared;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (const auto& literal = operands[i].literal_) {
        if (!shared) shared = shared_dtype(signature, operands);
        values.push_back(make(b, *literal, dtype_for(*literal, signature.input(i), *shared)));
      } else {
        values.push_back(operands[i].value_);
      }
    }
    return values;
  }

  static Builder innermost_builder(const Operand& a, const Operand& b) {
    require(a.value_ || b.value_, "arithmetic needs at least one value of a Builder");
    const auto depth = [](const Value& value) { return value ? Scope::of(value).depth() : -1; };
    return Scope::of(depth(a.value_) >= depth(b.value_) ? a.value_ : b.value_).builder();
  }
};

std::vector<Value> resolve_operands(Builder& b, const Op& op, const Operands& operands) {
  return OperandResolver::resolve(b, op, operands);
}

Value operator+(const Operand& a, const Operand& b) {
  return OperandResolver::innermost_builder(a, b).add(a, b);
}

Value operator-(const Operand& a, const Operand& b) {
  return OperandResolver::innermost_builder(a, b).sub(a, b);
}

Value operator*(const Operand& a, const Operand& b) {
  return OperandResolver::innermost_builder(a, b).mul(a, b);
}

Value operator/(const Operand& a, const Operand& b) {
  return OperandResolver::innermost_builder(a, b).div(a, b);
}

Value operator-(const Value& x) {
  return Scope::of(x).builder().neg(x);
}

Value::~Value() = default;
Results::~Results() = default;
Operand::~Operand() = default;
Operands::~Operands() = default;

}  // namespace plait
