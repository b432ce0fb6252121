// The IR: a graph in SSA form, whose nodes are stored in an order in which they can run.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/attributes.h"
#include "ir/fact.h"
#include "plait/model.h"

namespace plait {

struct Notes;
struct Op;

/// An index into Graph::values.
using ValueId = int;
/// An optional input that is left out.
constexpr ValueId kAbsent = -1;
/// The producer of an input or a weight.
constexpr int kNoNode = -1;
/// Bodies nest at most this deep.
constexpr int kMaxNesting = 64;

struct ValueInfo {
  Fact fact;
  /// May be empty for a node's output.
  std::string name;
  /// An index into Graph::nodes.
  int producer = kNoNode;
};

/// A body (a graph attribute) is closed: it sees only its own inputs, and has no weights. The outer
/// values that a node's bodies use are the node's last `captures` inputs, and every one of its
/// bodies takes them all as its own last inputs.
struct Node {
  const Op* op = nullptr;
  /// Without trailing absent inputs, except before captures.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  /// Checked against the op's signature, with defaults filled in.
  Attributes attrs;
  int captures = 0;
  std::string name;
};

struct Graph {
  struct Input {
    ValueId value;
    /// Used when the input is not fed. It is not a known value, since it may be replaced.
    std::optional<Tensor> fallback = std::nullopt;
  };
  struct Output {
    std::string name;
    ValueId value;
    /// What an imported file says of it. Never believed over inference.
    std::optional<Type> declared = std::nullopt;
  };
  struct Metadata {
    std::string producer;
    std::string domain;
    std::string description;
    int64_t version = 0;
    std::map<std::string, std::string> properties;
    /// See notes.h. Null if there are none.
    std::shared_ptr<const Notes> notes;
  };

  std::string name;
  // Deques, so that references stay valid while a graph grows.
  std::deque<ValueInfo> values;
  std::deque<Node> nodes;
  std::vector<Input> inputs;
  /// Named values whose tensors are in their facts.
  std::vector<ValueId> weights;
  std::vector<Output> outputs;
  /// Every name of every value, outputs' names included.
  std::unordered_map<std::string, ValueId> names;
  /// True of imported graphs, where two input dimensions of one name may yet differ at run time.
  /// A transform that relies on equal dimensions starts with separate_symbols().
  bool symbols_are_hints = false;
  Metadata metadata;

  // Out of line, since they are large and most files would compile them.
  Graph();
  Graph(const Graph&);
  Graph(Graph&&);
  Graph& operator=(const Graph&);
  Graph& operator=(Graph&&) noexcept;
  ~Graph();

  const Fact& fact(ValueId value) const { return values[value].fact; }
  /// Throws an error that lists similar names.
  ValueId find(std::string_view value_name) const;
};

struct ModelAccess {
  static Model make(std::shared_ptr<const Graph> graph) { return Model(std::move(graph)); }
  static const Graph& graph(const Model& model) { return *model.graph_; }
};

inline Model model_of(std::shared_ptr<const Graph> graph) {
  return ModelAccess::make(std::move(graph));
}
Model model_of(Graph&& graph);
inline const Graph& graph_of(const Model& model) {
  return ModelAccess::graph(model);
}

/// For each node, whether an output of the graph depends on it.
std::vector<bool> live_nodes(const Graph& graph);
/// Such as "node 'conv1' (Conv)", for errors.
std::string describe(const Node& node);

}  // namespace plait
