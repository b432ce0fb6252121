// Copying nodes from a finished graph into a Builder. Types are inferred afresh on the way, so this
// is how every transform works, from inlining to rewriting.
#pragma once

#include <functional>
#include <vector>

#include "ir/graph.h"
#include "plait/op/node.h"

namespace plait {

/// Adds a body's nodes to `b`, given values for all its inputs, and returns its outputs.
using BodyCopier = std::function<Results(Builder& b, const Graph& body, std::vector<Value> inputs)>;

/// The plain BodyCopier: every node that an output needs, as it is.
Results inline_graph(Builder& b, const Graph& body, std::vector<Value> inputs);

/// Adds a node like `node` on other inputs, captures included. Its bodies are rebuilt for the types
/// that they now get.
Results copy_node(Builder& b, const Node& node, const std::vector<Value>& inputs,
                  const BodyCopier& copy_body = inline_graph);

/// Copies a graph into a Builder, step by step, keeping track of what each value has become.
class Replay {
 public:
  Replay(const Graph& source, Builder target);

  Builder& target() { return target_; }
  /// What a value of the source has become; empty for kAbsent and for values not yet copied.
  Value operator[](ValueId source_value) const;
  std::vector<Value> operator[](const std::vector<ValueId>& source_values) const;
  /// Says what a value becomes. Binding an input or weight first keeps it from being declared.
  void bind(ValueId source_value, const Value& value);
  void bind_outputs(const Node& node, const std::vector<Value>& values);

  /// Declares in the target each input and weight that is not bound, and copies the metadata.
  void declare_inputs_and_weights();
  /// Copies a node, and binds its outputs.
  void copy(const Node& node);
  /// Copies every node, or only those that an output needs.
  void copy_all();
  void copy_live();
  /// What the source's outputs have become.
  Results outputs() const;
  /// Gives the target the source's outputs, and the names of all values that were copied.
  void declare_outputs_and_names();

 private:
  const Graph& source_;
  Builder target_;
  std::vector<Value> values_;
};

/// Moves the graph out of a Builder that is no longer needed, which is cheaper than build().
Graph finish(Builder& b);

/// A graph whose symbols_are_hints, with a symbol of its own for each dimension of each input, so
/// that dimensions which are equal in its types are equal at run time. Any other graph as it is.
Graph separate_symbols(const Graph& graph);
/// What a size of such a graph is if dimensions that had one name are equal after all.
Dim as_named(const Dim& dim);

}  // namespace plait
