// What decompositions, gradients and rewrites see of a node, and ask of its values.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "plait/builder.h"
#include "plait/op/check.h"
#include "plait/op/dims.h"
#include "plait/op/fact.h"

namespace plait {

/// An op applied to values.
struct OpCall {
  const Attributes& attrs;
  std::vector<Value> inputs;
  /// A decomposition returns at least this many values.
  int output_count = 1;

  /// An empty Value if the input is absent.
  Value input(size_t i) const { return i < inputs.size() ? inputs[i] : Value(); }
};

const Fact& fact_of(const Value& value);
/// Null unless the value is known.
const Tensor* known_value(const Value& value);
/// The elements of a known value. These throw NotYetKnown for any other: in a decomposition, that
/// puts the decomposition off until run time, when every small input is known.
Ints known_ints(const Value& value);
Floats known_floats(const Value& value);
/// The number, if the value is known and has exactly one element.
std::optional<double> known_scalar(const Value& value);

/// A scalar constant of the given type.
Value scalar(Builder& b, double number, DType dtype);
/// x cast to the type, or x itself if it has it.
Value as_type(Builder& b, const Value& x, DType dtype);
/// Reshapes to dimensions that may be symbolic, or zero.
Value reshape_to(Builder& b, const Value& x, const Dims& shape);

/// A node of a graph under construction.
class NodeRef {
 public:
  /// Such as "Relu" or "com.example.Swish".
  const std::string& op_name() const;
  bool is(std::string_view name) const { return op_name() == name; }
  const Attributes& attrs() const;
  /// Captures included.
  int input_count() const;
  int output_count() const;
  /// An empty Value if the input is absent.
  Value input(size_t i) const;
  Value output(size_t i = 0) const;
  std::vector<Value> inputs() const;
  std::vector<Value> outputs() const;
  OpCall call() const;

 private:
  friend class Scope;
  NodeRef(std::shared_ptr<Scope> scope, int index) : scope_(std::move(scope)), index_(index) {}

  std::shared_ptr<Scope> scope_;
  int index_;
};

/// The node that computes the value, unless it is an input or a weight.
std::optional<NodeRef> producer(const Value& value);
/// The same, if the value is the first output of a node of that op.
std::optional<NodeRef> producer(const Value& value, std::string_view op_name);

}  // namespace plait
