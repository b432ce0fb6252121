#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace plait {

/// Whether they have the same op, inputs, attributes and number of outputs.
bool are_equal(const Node& a, const Node& b);

/// Finds nodes that must give the same result: one op and attributes, on the same inputs.
class NodeTable {
 public:
  explicit NodeTable(const Graph& graph) : graph_(graph) {}

  /// The index of an earlier node that is equal to this one. If there is none, it is remembered.
  std::optional<int> find_or_add(int index);

 private:
  struct Slot {
    uint32_t hash = 0;
    int node = kNoNode;
  };

  void grow();

  const Graph& graph_;
  /// Open addressing: a table of linked entries would scatter a large graph's memory.
  std::vector<Slot> slots_;
  size_t count_ = 0;
};

}  // namespace plait
