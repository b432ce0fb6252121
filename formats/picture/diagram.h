// What a picture of a graph shows, apart from where and how it is drawn.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/picture/layout.h"
#include "ir/graph.h"

namespace plait::picture {

/// The time that a node takes.
struct Timing {
  std::string text;
  /// From 0 to 1, which is the slowest node's.
  double heat = 0;
};
/// For nodes of the main graph, by their first output.
using Timings = std::map<ValueId, Timing>;

struct Diagram;

/// An input, an output or a node.
struct Card {
  enum class Role { Port, Node, WeightedNode };

  Role role = Role::Node;
  std::string title;
  /// The types of its results.
  Strings results;
  /// Its name, and the operands that no arrow brings.
  Strings notes;
  /// Everything, at full length.
  Strings tooltip;
  const Timing* timing = nullptr;
  std::vector<Diagram> bodies;
  int row = 0;
};

struct Diagram {
  std::string caption;
  /// What is left out or abbreviated.
  Strings remarks;
  std::vector<Card> cards;
  std::vector<Arrow> arrows;
};

/// It points into `timings`.
Diagram diagram_of(const Graph& graph, const Timings& timings);

}  // namespace plait::picture
