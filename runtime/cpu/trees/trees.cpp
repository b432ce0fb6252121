// The kernel of WalkTrees, for float32 samples whose votes are added.
#include <algorithm>
#include <cmath>

#include "base/parallel.h"
#include "runtime/cpu/rules.h"
#include "runtime/cpu/simd/targets.h"
#include "runtime/cpu/thread_memory.h"
#include "runtime/cpu/trees/sweep.h"

namespace plait::cpu {
namespace {

using Node = CompactForest::Node;
using Tree = CompactForest::Tree;

// Each step of a walk waits for the one before, so this many walks take turns.
constexpr int kWalks = 8;

// `key(walk, column)` is the key that the walk sees.
template <class Key>
void walk_together(const Node* (&at)[kWalks], int32_t depth, const Key& key) {
  for (int32_t step = 0; step < depth; ++step) {
    unsigned moved = 0;
    PLAIT_UNROLLED
    for (int w = 0; w < kWalks; ++w) {
      const Node& node = *at[w];
      moved |= node.distance;
      at[w] += node.distance + size_t{key(w, node.column) > node.threshold};
    }
    if (!moved) return;
  }
}

class TreesKernel {
 public:
  TreesKernel(Attributes attrs, CompactForest compact)
      : attrs_(std::move(attrs)), forest_(attrs_), compact_(std::move(compact)) {}

  void operator()(KernelContext& c) const {
    constexpr int64_t kWalkCost = 10, kFewestInBlock = 12;
    const int64_t rows = c.input(0).dim(0), features = c.input(0).dim(1), targets = forest_.targets;
    const float* samples = c.input(0).data<float>();
    double* scores = c.output().data<double>();
    parallel_for(rows, kWalkCost * std::ssize(compact_.trees), [&](int64_t begin, int64_t end) {
      std::fill(scores + begin * targets, scores + end * targets, 0.0);
      int64_t row = begin;
      for (; end - row >= kFewestInBlock; row += kTreeBlockRows) {
        add_block(samples + row * features, std::min(kTreeBlockRows, end - row), features,
                  scores + row * targets);
      }
      for (; row < end; ++row) add_sample(samples + row * features, scores + row * targets);
      if (forest_.aggregate != Forest::Aggregate::Average) return;
      for (int64_t i = begin * targets; i < end * targets; ++i)
        scores[i] /= static_cast<double>(compact_.trees.size());
    });
  }

 private:
  // A column of `height` keys for each of the forest's; zeros below the samples.
  const int32_t* keys_of(const float* samples, int64_t rows, int64_t features,
                         int64_t height) const {
    static thread_local ThreadMemory memory;
    auto* keys = reinterpret_cast<int32_t*>(
        memory.bytes((std::ssize(compact_.columns) + 1) * height * sizeof(int32_t)));
    int32_t* next = keys;
    for (const CompactForest::Column& column : compact_.columns) {
      for (int64_t row = 0; row < rows; ++row) {
        const float x = samples[row * features + column.feature];
        if (column.test) {
          next[row] = !forest_.passes(*column.test, x);
        } else {
          next[row] = std::isnan(x) ? column.missing_key : key_of(x);
        }
      }
      std::fill(next + rows, next + height, 0);
      next += height;
    }
    return keys;
  }

  void add_votes(const Tree& tree, int64_t leaf, double* scores) const {
    const double* weights = compact_.weights.data() + tree.first_weight + leaf * tree.width;
    for (int32_t i = 0; i < tree.width; ++i) scores[tree.first_target + i] += weights[i];
  }

  // Several trees at a time.
  void add_sample(const float* sample, double* scores) const {
    const int32_t* keys = keys_of(sample, 1, 0, 1);
    const std::vector<Tree>& trees = compact_.trees;
    for (size_t first = 0; first < trees.size(); first += kWalks) {
      const Node* at[kWalks];
      int32_t depth = 0;
      PLAIT_UNROLLED
      for (int w = 0; w < kWalks; ++w) {
        const Tree& tree = trees[std::min(first + w, trees.size() - 1)];
        at[w] = &compact_.nodes[tree.root];
        depth = std::max(depth, tree.depth);
      }
      walk_together(at, depth, [&](int, size_t column) { return keys[column]; });
      PLAIT_UNROLLED
      for (int w = 0; w < kWalks; ++w) {
        if (first + w >= trees.size()) break;
        const Tree& tree = trees[first + w];
        add_votes(tree, at[w] - &compact_.nodes[tree.root], scores);
      }
    }
  }

  // Several samples at a time.
  void add_block(const float* samples, int64_t rows, int64_t features, double* scores) const {
    const int32_t* keys = keys_of(samples, rows, features, kTreeBlockRows);
    const int64_t targets = forest_.targets;
    int32_t leaves[kTreeBlockRows];
    for (const Tree& tree : compact_.trees) {
      if (2 * rows >= kTreeBlockRows && simd::sweep_pays(tree)) {
        simd::sweep_tree(&compact_.nodes[tree.root], tree.size, keys, rows, leaves);
      } else {
        walk_tree(tree, keys, rows, leaves);
      }
      if (tree.width == 1) {
        const double* weights = compact_.weights.data() + tree.first_weight;
        double* column = scores + tree.first_target;
        PLAIT_UNROLLED
        for (int64_t row = 0; row < rows; ++row) column[row * targets] += weights[leaves[row]];
      } else {
        for (int64_t row = 0; row < rows; ++row)
          add_votes(tree, leaves[row], scores + row * targets);
      }
    }
  }

  void walk_tree(const Tree& tree, const int32_t* keys, int64_t rows, int32_t* leaves) const {
    const Node* root = &compact_.nodes[tree.root];
    for (int64_t top = 0; top < rows; top += kWalks) {
      const Node* at[kWalks];
      PLAIT_UNROLLED
      for (const Node*& node : at) node = root;
      walk_together(at, tree.depth, [own = keys + top](int w, size_t column) {
        return own[column * kTreeBlockRows + w];
      });
      PLAIT_UNROLLED
      for (int w = 0; w < kWalks; ++w) leaves[top + w] = static_cast<int32_t>(at[w] - root);
    }
  }

  /// Keeps what forest_ points to, which copies share.
  Attributes attrs_;
  ForestView forest_;
  CompactForest compact_;
};

Kernel trees_kernel(const NodeRef& node, std::vector<bool>&) {
  const ForestView forest(node.attrs());
  if (node.input(0).dtype() != DType::Float32 || !forest.adds()) return nullptr;
  std::optional<CompactForest> compact = CompactForest::of(forest);
  if (!compact) return nullptr;
  return TreesKernel(node.attrs(), std::move(*compact));
}

}  // namespace

void add_trees(Rules& rules) {
  rules.add_maker(op::WalkTrees, trees_kernel);
}

}  // namespace plait::cpu
