#pragma once

#include <array>
#include <memory>
#include <string>
#include <string_view>

#include "plait/model.h"
#include "plait/op_options.h"
#include "plait/value.h"

namespace plait {

struct NodeOptions {
  /// How many outputs the node has, where the op leaves a choice.
  int outputs = 0;
  /// Shown in errors and profiles.
  std::string name = {};
};

/// Builds a graph, inferring each value's type as it goes. A call that makes a mistake throws, and
/// adds nothing. Copies of a Builder refer to the same graph.
class Builder {
 public:
  Builder();
  /// Extends a model, whose inputs, weights, outputs and names are kept.
  explicit Builder(const Model& model);
  /// Extends the part of a model that computes these values. It has no outputs yet.
  Builder(const Model& model, const std::vector<std::string>& up_to);

  Value input(const std::string& name, DType dtype, Dims shape);
  Value input(const std::string& name, Type type);
  /// A named tensor that is saved with the model, and that training may change. It is copied.
  Value weight(const std::string& name, const Tensor& tensor);
  void output(const std::string& name, const Value& value);

  /// Names a value, so that value() and a Session's `outputs` can find it. Returns the value.
  Value name(const std::string& name, const Value& value);
  /// The input, weight, output or intermediate of that name.
  Value value(std::string_view name) const;

  /// A builder for the body of call, if_, loop or scan. It may use this builder's values.
  Builder subgraph(const std::string& name = "");

  /// Adds any op by its name, such as "Relu".
  Results op(std::string_view op, const Operands& inputs, Attributes attributes = {},
             const NodeOptions& options = {});

  /// The graph so far. Building may go on.
  Model build() const;

  // A typed method for each op, generated from ops/signatures.txt.
#include "plait/op_methods.inc"

 private:
  friend class Scope;
  explicit Builder(std::shared_ptr<Scope> scope) : scope_(std::move(scope)) {}

  std::shared_ptr<Scope> scope_;
};

}  // namespace plait
