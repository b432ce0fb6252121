// The machinery behind Builder and Value.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "builder/inference.h"
#include "ir/graph.h"
#include "ir/op.h"
#include "plait/builder.h"
#include "plait/op/node.h"

namespace plait {

/// One graph under construction, and its place among those that enclose it.
class Scope : public std::enable_shared_from_this<Scope> {
 public:
  static Scope& of(const Builder& builder) { return *builder.scope_; }
  static Scope& of(const Value& value);
  static Scope& of(const NodeRef& node) { return *node.scope_; }
  static ValueId id_of(const Value& value) { return value.id_; }
  static int index_of(const NodeRef& node) { return node.index_; }

  Graph graph;
  std::shared_ptr<Scope> parent;
  /// With Defer, a node whose shapes do not fit is added with open outputs, and fails if it runs.
  /// A child starts with its parent's setting.
  Faults faults = Faults::Raise;
  /// The graph only serves to find out its outputs' facts, and will never run.
  bool inference_only = false;

  Builder builder() { return Builder(shared_from_this()); }
  /// An empty Value for kAbsent.
  Value value(ValueId id);
  NodeRef node(int index) { return {shared_from_this(), index}; }
  int depth() const { return parent ? parent->depth() + 1 : 0; }

  /// The name may be empty, in a body. Unknown dimensions get symbols of their own.
  Value add_input(const std::string& name, Fact fact, std::optional<Tensor> fallback = {});
  /// Adds a weight to the outermost graph, sharing the tensor's memory.
  Value add_weight(const std::string& name, const Tensor& tensor);
  void add_output(const std::string& name, const Value& value, std::optional<Type> declared = {});
  /// Gives a value of this graph one more name. False if another value has it.
  bool add_name(const std::string& name, ValueId value);

  /// Adds a node, of a registered op or any other. Bodies are given as Builders.
  Results add(const Op& op, const std::vector<Value>& inputs, const Attributes& attrs = {},
              const NodeOptions& options = {});
  /// An int64 vector (or scalar) that holds the sizes which the expressions have at run time.
  Value dim_values(const Dims& dims, bool scalar = false);

  /// The value's id in this graph. A value of an enclosing graph is captured.
  ValueId resolve(const Value& value);
  /// Takes over a finished graph, to add to it.
  void adopt(Graph finished);

 private:
  struct Capture {
    /// A value of the parent.
    ValueId outer;
    ValueId inner;
  };
  struct SymbolSource {
    ValueId value;
    int axis;
  };

  ValueId add_value(Fact fact, int producer);
  void note_symbols(ValueId value);
  bool knows_symbols_of(const Dim& dim) const;
  void name_open_sizes(std::vector<Fact>& facts) const;
  void close_bodies(Node& node, std::vector<Value>& inputs);
  std::shared_ptr<const Graph> closed(const std::vector<Value>& captured);

  std::vector<Capture> captures_;
  std::unordered_map<ValueId, ValueId> inner_of_outer_;
  /// For each symbol, a value that has it as a dimension.
  std::unordered_map<std::string, SymbolSource> symbols_;
  /// The last result of closed(), which serves again while nothing is added.
  std::shared_ptr<const Graph> last_closed_;
};

inline const Node& node_of(const NodeRef& node) {
  return Scope::of(node).graph.nodes[Scope::index_of(node)];
}
inline const Op& op_of(const NodeRef& node) {
  return *node_of(node).op;
}

/// The values that a node's operands stand for, with literals made into constants.
std::vector<Value> resolve_operands(Builder& b, const Op& op, const Operands& operands);

}  // namespace plait
