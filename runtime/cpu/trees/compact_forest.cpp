#include "runtime/cpu/trees/compact_forest.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <map>

namespace plait::cpu {
namespace {

using Branch = Forest::Branch;
using Test = Forest::Test;

// The key of the greatest float32 that is below the threshold, or equal to it if `inclusive`.
int32_t greatest_key_below(double threshold, bool inclusive) {
  const auto nearest = static_cast<float>(
      std::isinf(threshold) ? threshold : std::clamp<double>(threshold, -FLT_MAX, FLT_MAX));
  const bool is_below = inclusive ? nearest <= threshold : nearest < threshold;
  return key_of(nearest) - !is_below;
}

class Compactor {
 public:
  explicit Compactor(const ForestView& forest) : forest_(forest) {}

  std::optional<CompactForest> run() {
    for (const Forest::Link root : forest_.roots) {
      if (!add_tree(root)) return std::nullopt;
    }
    if (compact_.columns.size() > UINT16_MAX) return std::nullopt;
    return std::move(compact_);
  }

 private:
  bool add_tree(Forest::Link root) {
    // Branches that are shared get copied, and votes for few of many targets get padded.
    const size_t most = 64 * (forest_.branches.size() + forest_.votes.size()) + (1 << 16);
    const size_t first = compact_.nodes.size();
    CompactForest::Tree tree{.root = static_cast<int32_t>(first), .depth = 0};
    std::vector<Forest::Link> links{root};
    int64_t low = forest_.targets, high = 0;
    for (size_t i = 0, level_end = 1; i < links.size(); ++i) {
      if (i == level_end) {
        ++tree.depth;
        level_end = links.size();
      }
      CompactForest::Node& node = compact_.nodes.emplace_back();
      if (links[i] < 0) {
        for (const Forest::Vote& vote : forest_.votes_of(~links[i])) {
          low = std::min(low, vote.target);
          high = std::max(high, vote.target + 1);
        }
        continue;
      }
      if (links.size() - i > UINT16_MAX || first + i > std::min<size_t>(most, INT32_MAX / 2))
        return false;
      node.distance = links.size() - i;
      const Branch& branch = forest_.branches[links[i]];
      const bool true_is_greater = set_test(node, branch);
      links.push_back(true_is_greater ? branch.if_false : branch.if_true);
      links.push_back(true_is_greater ? branch.if_true : branch.if_false);
    }
    low = std::min(low, high);
    if (high > INT32_MAX || compact_.weights.size() + links.size() * (high - low) > most)
      return false;
    tree.size = static_cast<int32_t>(links.size());
    tree.first_target = static_cast<int32_t>(low);
    tree.width = static_cast<int32_t>(high - low);
    add_weights(tree, links);
    compact_.trees.push_back(tree);
    return true;
  }

  void add_weights(CompactForest::Tree& tree, const std::vector<Forest::Link>& links) {
    tree.first_weight = std::ssize(compact_.weights);
    compact_.weights.resize(tree.first_weight + links.size() * tree.width);
    for (int64_t i = 0; i < tree.size; ++i) {
      if (links[i] >= 0) continue;
      for (const auto [target, weight] : forest_.votes_of(~links[i]))
        compact_.weights[tree.first_weight + i * tree.width + target - tree.first_target] += weight;
    }
  }

  // Returns whether the samples that pass are those of the greater keys.
  bool set_test(CompactForest::Node& node, const Branch& branch) {
    if (branch.test >= Test::Equal || std::isnan(branch.threshold)) {
      node.threshold = 0;
      node.column = column_for({branch.feature, 0, branch});
      return false;
    }
    const bool is_greater = branch.test == Test::Greater || branch.test == Test::GreaterOrEqual;
    const bool missing_is_greater = is_greater == (branch.true_if_missing != 0);
    node.threshold = greatest_key_below(
        branch.threshold, branch.test == Test::LessOrEqual || branch.test == Test::Greater);
    node.column = column_for({branch.feature, missing_is_greater ? INT32_MAX : INT32_MIN, {}});
    return is_greater;
  }

  uint16_t column_for(const CompactForest::Column& column) {
    const Branch test = column.test.value_or(Branch{});
    const auto [entry, is_new] =
        numbers_.try_emplace({column.feature, column.missing_key, test.test,
                              std::bit_cast<int64_t>(test.threshold), test.true_if_missing},
                             compact_.columns.size());
    if (is_new) compact_.columns.push_back(column);
    return static_cast<uint16_t>(entry->second);
  }

  const ForestView& forest_;
  CompactForest compact_;
  std::map<std::tuple<int32_t, int32_t, Test, int64_t, uint16_t>, size_t> numbers_;
};

}  // namespace

std::optional<CompactForest> CompactForest::of(const ForestView& forest) {
  return Compactor(forest).run();
}

}  // namespace plait::cpu
