// A forest in which every test is `key > threshold` on integers, so that a walk needs no branch.
//
// A sample is first turned into keys, one for each column. A float's key is an integer of the same
// order, and a missing value's is the least or the greatest, whichever the test sends it with.
#pragma once

#include <bit>
#include <optional>

#include "ops/ml/forest.h"

namespace plait::cpu {

/// Of a number that is not NaN. Both zeros have one key.
inline int32_t key_of(float x) {
  const auto bits = std::bit_cast<int32_t>(x);
  return bits < 0 ? -(bits & INT32_MAX) : bits;
}

struct CompactForest {
  /// A walk goes on at `this + distance + (key > threshold)`. From a leaf, that is the leaf.
  struct Node {
    int32_t threshold = INT32_MAX;
    uint16_t column = 0, distance = 0;
  };
  struct Column {
    int32_t feature, missing_key;
    /// If given, a test of equality or membership. The key is then 0 if it passes, and else 1.
    std::optional<Forest::Branch> test;
  };
  /// Its nodes lie level by level.
  struct Tree {
    int32_t root, size, depth;
    /// Each node has `width` weights, for the targets from `first_target` on.
    int32_t first_target, width;
    int64_t first_weight;
  };

  /// Nothing if this form cannot hold the forest, or would be much larger.
  static std::optional<CompactForest> of(const ForestView& forest);

  std::vector<Column> columns;
  std::vector<Tree> trees;
  std::vector<Node> nodes;
  Floats weights;
};

}  // namespace plait::cpu
