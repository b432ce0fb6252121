#pragma once

#include <initializer_list>
#include <memory>
#include <string>
#include <type_traits>
#include <vector>

#include "plait/attributes.h"

namespace plait {

class Scope;

/// A value in a graph under construction. A default-constructed one is an absent optional input.
class Value {
 public:
  Value() = default;
  PLAIT_DESTROYED_OUT_OF_LINE(Value);

  explicit operator bool() const { return scope_ != nullptr; }
  bool operator==(const Value& other) const = default;

  const Type& type() const;
  DType dtype() const { return type().dtype; }
  /// These three throw if the rank is known only at run time.
  const Dims& shape() const;
  int rank() const;
  /// A negative axis counts from the end.
  const Dim& dim(int64_t axis) const;
  /// Empty if it has none.
  const std::string& name() const;

 private:
  friend class Scope;

  std::shared_ptr<Scope> scope_;
  int id_ = -1;
};

/// The outputs of a node. If there is just one, this converts to it.
class Results : public std::vector<Value> {
 public:
  Results() = default;
  PLAIT_DESTROYED_OUT_OF_LINE(Results);
  Results(const Value& value) : std::vector<Value>{value} {}
  Results(std::initializer_list<Value> values) : std::vector<Value>(values) {}
  Results(std::vector<Value> values) : std::vector<Value>(std::move(values)) {}
  operator Value() const;
};

/// An input of an op: a value, or a tensor, number or list of dimensions to be made into one.
/// Numbers take the element type that the op needs, so `b.add(x, 1)` suits any x.
class Operand {
 public:
  Operand();
  PLAIT_DESTROYED_OUT_OF_LINE(Operand);
  Operand(const Value& value);
  Operand(const Results& results);
  Operand(const Tensor& tensor);
  template <class T>
    requires std::is_arithmetic_v<T>
  Operand(T number)
      : Operand(
            numbers(Tensor::scalar<
                    std::conditional_t<std::is_same_v<T, bool>, bool,
                                       std::conditional_t<std::is_integral_v<T>, int64_t, double>>>(
                number))) {}
  Operand(const Dim& dim);
  Operand(std::initializer_list<Dim> dims);
  Operand(const Dims& dims);
  Operand(const Ints& ints);
  /// A tensor that, like a number, takes the element type that the op needs.
  static Operand numbers(const Tensor& tensor);

 private:
  friend struct OperandResolver;
  struct Literal;

  Value value_;
  std::shared_ptr<const Literal> literal_;
};

/// A list of inputs.
class Operands : public std::vector<Operand> {
 public:
  Operands() = default;
  PLAIT_DESTROYED_OUT_OF_LINE(Operands);
  Operands(std::initializer_list<Operand> operands) : std::vector<Operand>(operands) {}
  Operands(std::vector<Operand> operands) : std::vector<Operand>(std::move(operands)) {}
  Operands(const std::vector<Value>& values) : std::vector<Operand>(values.begin(), values.end()) {}
};

/// Arithmetic adds its node to the innermost builder that one of the values belongs to.
Value operator+(const Operand& a, const Operand& b);
Value operator-(const Operand& a, const Operand& b);
Value operator*(const Operand& a, const Operand& b);
Value operator/(const Operand& a, const Operand& b);
Value operator-(const Value& x);

}  // namespace plait
