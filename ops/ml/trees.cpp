// TreeEnsemble, and the classifier and regressor that came before it.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <set>

#include "ops/ml/families.h"
#include "ops/ml/forest.h"
#include "ops/ml/scores.h"
#include "ops/nn/formulas.h"

namespace plait {
namespace {

using Link = Forest::Link;

int32_t checked_int32(int64_t index) {
  require(index >= 0 && index <= INT32_MAX, "a tree cannot hold the index {}", index);
  return static_cast<int32_t>(index);
}

// Attributes that hold a column each of one table. The first that is read sets its length.
class Columns {
 public:
  explicit Columns(const Attributes& attrs) : attrs_(attrs) {}

  Ints ints(AttributeName name) { return checked(attrs_.ints_or(name, {}), name); }
  Ints ints_or_zeros(AttributeName name) {
    return checked(attrs_.ints_or(name, Ints(*rows_)), name);
  }
  Floats numbers(AttributeName name) { return checked(numbers_of(attrs_, name), name); }
  Strings strings(AttributeName name) { return checked(attrs_.strings(name), name); }

 private:
  template <class Column>
  Column checked(Column column, AttributeName name) {
    if (!rows_) rows_ = column.size();
    require(column.size() == *rows_, "{} needs {} entries, got {}", name, *rows_, column.size());
    return column;
  }

  const Attributes& attrs_;
  std::optional<size_t> rows_;
};

int64_t target_count(const Attributes& attrs, AttributeName ids) {
  const int64_t count = attrs.has(attr::n_targets) ? attrs[attr::n_targets]
                                                   : std::ranges::max(attrs.ints_or(ids, {0})) + 1;
  require(count > 0, "needs at least one target, got {}", count);
  return count;
}

// The sets of members are listed in the order of the branches that test them.
void assign_member_sets(Forest& forest) {
  const auto is_end = [](double member) { return std::isnan(member); };
  Floats& members = forest.members;
  if (!members.empty() && !is_end(members.back())) {
    members.push_back(std::numeric_limits<double>::quiet_NaN());
  }
  auto next = members.begin();
  for (Forest::Branch& branch : forest.branches) {
    if (branch.test != Forest::Test::Member) continue;
    require(next != members.end(), "membership_values has too few sets");
    branch.threshold = static_cast<double>(next - members.begin());
    next = std::find_if(next, members.end(), is_end) + 1;
  }
}

Forest read_forest(const Attributes& attrs) {
  Columns nodes(attrs), leaves(attrs);
  const Ints features = nodes.ints(attr::nodes_featureids);
  const Floats modes = nodes.numbers(attr::nodes_modes);
  const Floats splits = nodes.numbers(attr::nodes_splits);
  const Ints true_ids = nodes.ints(attr::nodes_truenodeids);
  const Ints false_ids = nodes.ints(attr::nodes_falsenodeids);
  const Ints true_is_leaf = nodes.ints(attr::nodes_trueleafs);
  const Ints false_is_leaf = nodes.ints(attr::nodes_falseleafs);
  const Ints true_if_missing = nodes.ints_or_zeros(attr::nodes_missing_value_tracks_true);
  const Ints targets = leaves.ints(attr::leaf_targetids);
  const Floats weights = leaves.numbers(attr::leaf_weights);
  const auto link = [](int64_t id, bool is_leaf) {
    return is_leaf ? ~checked_int32(id) : checked_int32(id);
  };

  Forest forest{.members = numbers_of(attrs, attr::membership_values),
                .targets = target_count(attrs, attr::leaf_targetids),
                .aggregate = static_cast<Forest::Aggregate>(attrs[attr::aggregate_function_int])};
  for (const int64_t root : attrs[attr::tree_roots]) forest.roots.push_back(checked_int32(root));
  for (size_t i = 0; i < features.size(); ++i) {
    require(modes[i] >= 0 && modes[i] <= static_cast<int>(Forest::Test::Member),
            "a node cannot have the mode {}", modes[i]);
    forest.branches.push_back({splits[i], checked_int32(features[i]),
                               link(true_ids[i], true_is_leaf[i]),
                               link(false_ids[i], false_is_leaf[i]),
                               static_cast<Forest::Test>(modes[i]), true_if_missing[i] != 0});
  }
  for (size_t i = 0; i < targets.size(); ++i) forest.leaves.push_back({{targets[i], weights[i]}});
  assign_member_sets(forest);
  return forest;
}

void tree_ensemble_shape(ShapeContext& c) {
  const int64_t aggregate = c.attrs()[attr::aggregate_function_int];
  const int64_t transform = c.attrs()[attr::post_transform_int];
  require(aggregate >= 0 && aggregate <= 3, "aggregate_function needs 0 to 3, got {}", aggregate);
  require(transform >= 0 && transform <= 4, "post_transform needs 0 to 4, got {}", transform);
  c.set_shape(0, {row_count(c), target_count(c.attrs(), attr::leaf_targetids)});
}

Results tree_ensemble(Builder& b, const OpCall& c) {
  const Value scores = forest_scores(b, as_rows(b, c.input(0)), read_forest(c.attrs));
  const auto transform = static_cast<Transform>(c.attrs[attr::post_transform_int]);
  return as_type(b, apply_transform(b, scores, transform), c.input(0).dtype());
}

// The older ops list branches and leaves together, and know each by its tree and its number there.
class NodeLinks {
 public:
  void add(int64_t tree, int64_t node, Link link) {
    require(links_.emplace(std::pair(tree, node), link).second, "tree {} has two nodes {}", tree,
            node);
  }
  Link at(int64_t tree, int64_t node) const {
    const auto found = links_.find({tree, node});
    require(found != links_.end(), "tree {} has no node {}", tree, node);
    return found->second;
  }

 private:
  std::map<std::pair<int64_t, int64_t>, Link> links_;
};

Forest::Test test_named(const std::string& mode) {
  constexpr std::array<std::string_view, 6> kModes{"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                                   "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
  const auto* found = std::ranges::find(kModes, mode);
  require(found != kModes.end(), "a node cannot have the mode '{}'", mode);
  return static_cast<Forest::Test>(found - kModes.begin());
}

NodeLinks read_old_nodes(const Attributes& attrs, Forest& forest) {
  Columns nodes(attrs);
  const Ints trees = nodes.ints(attr::nodes_treeids);
  const Ints ids = nodes.ints(attr::nodes_nodeids);
  const Strings modes = nodes.strings(attr::nodes_modes);
  const Ints features = nodes.ints(attr::nodes_featureids);
  const Floats thresholds = nodes.numbers(attr::nodes_values);
  const Ints true_ids = nodes.ints(attr::nodes_truenodeids);
  const Ints false_ids = nodes.ints(attr::nodes_falsenodeids);
  const Ints true_if_missing = nodes.ints_or_zeros(attr::nodes_missing_value_tracks_true);

  NodeLinks links;
  std::set<int64_t> seen_trees;
  Link branch_count = 0, leaf_count = 0;
  for (size_t i = 0; i < ids.size(); ++i) {
    const Link link = modes[i] == "LEAF" ? ~leaf_count++ : branch_count++;
    links.add(trees[i], ids[i], link);
    // A tree's root is listed first.
    if (seen_trees.insert(trees[i]).second) forest.roots.push_back(link);
  }
  forest.leaves.resize(leaf_count);
  for (size_t i = 0; i < ids.size(); ++i) {
    if (modes[i] == "LEAF") continue;
    const Forest::Test test = test_named(modes[i]);
    const bool nan_passes = true_if_missing[i] != 0 || test == Forest::Test::NotEqual;
    forest.branches.push_back({thresholds[i], checked_int32(features[i]),
                               links.at(trees[i], true_ids[i]), links.at(trees[i], false_ids[i]),
                               test, nan_passes});
  }
  return links;
}

// The attributes that list the leaves' votes, which the two older ops name differently.
struct VoteColumns {
  AttributeName trees, nodes, ids, weights;
};
constexpr VoteColumns kClassVotes{attr::class_treeids, attr::class_nodeids, attr::class_ids,
                                  attr::class_weights};
constexpr VoteColumns kTargetVotes{attr::target_treeids, attr::target_nodeids, attr::target_ids,
                                   attr::target_weights};

Forest read_old_forest(const Attributes& attrs, const VoteColumns& columns, int64_t targets) {
  Forest forest{.targets = targets};
  const NodeLinks links = read_old_nodes(attrs, forest);
  Columns votes(attrs);
  const Ints trees = votes.ints(columns.trees);
  const Ints nodes = votes.ints(columns.nodes);
  const Ints ids = votes.ints(columns.ids);
  const Floats weights = votes.numbers(columns.weights);
  for (size_t i = 0; i < ids.size(); ++i) {
    // Some converters give weights to branches too, which mean nothing.
    const Link link = links.at(trees[i], nodes[i]);
    if (link < 0) forest.leaves[~link].push_back({ids[i], weights[i]});
  }
  return forest;
}

void regressor_shape(ShapeContext& c) {
  c.set_shape(0, {row_count(c), target_count(c.attrs(), attr::target_ids)});
}

Results regressor(Builder& b, const OpCall& c) {
  Forest forest = read_old_forest(c.attrs, kTargetVotes, target_count(c.attrs, attr::target_ids));
  forest.aggregate = static_cast<Forest::Aggregate>(
      choice(c.attrs, attr::aggregate_function, {"AVERAGE", "SUM", "MIN", "MAX"}));
  const Value sums = forest_scores(b, as_rows(b, c.input(0)), forest);
  return final_scores(
      b, add_offsets(b, sums, numbers_of(c.attrs, attr::base_values), "base_values"), c.attrs);
}

void classifier_shape(ShapeContext& c) {
  const Tensor labels = class_labels(c.attrs());
  c.set_dtype(0, labels.dtype());
  c.set_shape(0, {row_count(c)});
  c.set_shape(1, {row_count(c), labels.size()});
}

// With two classes, the leaves may all vote for one target, which is then the score of the second
// class: its probability if no weight is negative and nothing squashes it, and else its margin.
Value scores_of_two(Builder& b, const Value& sums, const Attributes& attrs) {
  const Floats base = numbers_of(attrs, attr::base_values);
  const Value score = b.reduce_sum(sums, {1}) + (base.empty() ? 0 : base.back());
  const Transform transform = transform_of(attrs);
  const bool is_probability = std::ranges::min(numbers_of(attrs, attr::class_weights)) >= 0 &&
                              (transform == Transform::None || transform == Transform::Probit);
  if (!is_probability) return both_margins(b, score);
  // Weights that were rounded to float32 can add up to a little more than 1.
  const Value probability = b.where(b.less(score, 1 + 1e-4), b.min({score, 1}), score);
  return b.concat({1 - probability, probability}, 1);
}

Results classifier(Builder& b, const OpCall& c) {
  const int64_t classes = class_labels(c.attrs).size();
  const Value sums =
      forest_scores(b, as_rows(b, c.input(0)), read_old_forest(c.attrs, kClassVotes, classes));
  const Ints ids = c.attrs.ints_or(attr::class_ids, {});
  const bool one_target = !ids.empty() && std::ranges::count(ids, ids[0]) == std::ssize(ids);
  const Value scores =
      classes == 2 && one_target
          ? scores_of_two(b, sums, c.attrs)
          : add_offsets(b, sums, numbers_of(c.attrs, attr::base_values), "base_values");
  // The weights were rounded to float32, so a tie shows only at that precision.
  const Value ranking = b.cast(scores, DType::Float32);
  return {best_labels(b, ranking, c.attrs), final_scores(b, scores, c.attrs)};
}

}  // namespace

void register_ml_tree_ops(OpRegistry& r) {
  const std::string steps = "trees are constant piece by piece";
  r.define(op::ml::TreeEnsemble)
      .shape(tree_ensemble_shape)
      .decompose(tree_ensemble)
      .no_gradient(steps);
  r.define(op::ml::TreeEnsembleClassifier)
      .shape(classifier_shape)
      .decompose(classifier)
      .no_gradient(steps);
  r.define(op::ml::TreeEnsembleRegressor)
      .shape(regressor_shape)
      .decompose(regressor)
      .no_gradient(steps);
}

}  // namespace plait
