#include "ops/ml/forest.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/parallel.h"
#include "builder/scope.h"
#include "ops/ml/scores.h"

namespace plait {
namespace {

using Aggregate = Forest::Aggregate;
using Branch = Forest::Branch;
using Link = Forest::Link;
using Test = Forest::Test;
using Vote = Forest::Vote;

// About how many operations it takes to reach a leaf.
constexpr int64_t kWalkCost = 50;

// Records travel in attributes as their bytes, so that a run has nothing to prepare.
template <class Record>
Tensor pack(const std::vector<Record>& records) {
  const Shape shape{std::ssize(records), sizeof(Record)};
  return Tensor::borrow(DType::UInt8, shape, records.data()).clone();
}

template <class Record>
std::span<const Record> unpack(const Tensor& bytes) {
  return {static_cast<const Record*>(bytes.raw()), static_cast<size_t>(bytes.dim(0))};
}

template <class T>
int64_t find_leaf(const ForestView& forest, Link link, const T* sample) {
  while (link >= 0) {
    const Branch& branch = forest.branches[link];
    link = forest.passes(branch, sample[branch.feature]) ? branch.if_true : branch.if_false;
  }
  return ~link;
}

template <class T>
void score_sample(const ForestView& forest, const T* sample, std::span<double> scores) {
  // For a minimum or maximum, NaN stands for "no vote yet".
  std::ranges::fill(scores, forest.adds() ? 0 : std::numeric_limits<double>::quiet_NaN());
  for (const Link root : forest.roots) {
    for (const auto [target, weight] : forest.votes_of(find_leaf(forest, root, sample))) {
      double& score = scores[target];
      if (forest.adds()) {
        score += weight;
      } else {
        score = forest.aggregate == Aggregate::Min ? std::fmin(score, weight)
                                                   : std::fmax(score, weight);
      }
    }
  }
  for (double& score : scores) {
    if (!forest.adds() && std::isnan(score)) score = 0;
    if (forest.aggregate == Aggregate::Average) score /= static_cast<double>(forest.roots.size());
  }
}

void walk_trees_shape(ShapeContext& c) {
  const int64_t features = c.attrs()[attr::features];
  require(!provably_less(c.shape(0)[1], features),
          "the trees read {} features, but the input is {}", features, c.shape(0));
  c.set_shape(0, {c.shape(0)[0], c.attrs()[attr::targets]});
}

void walk_trees_kernel(KernelContext& c) {
  const ForestView forest(c.attrs());
  const Tensor& x = c.input(0);
  const int64_t features = x.dim(1), targets = c.output().dim(1);
  double* scores = c.output().data<double>();
  dispatch_float(x.dtype(), [&]<class T>() {
    parallel_for(x.dim(0), kWalkCost * std::ssize(forest.roots), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row)
        score_sample(forest, x.data<T>() + row * features,
                     std::span(scores + row * targets, targets));
    });
  });
}

// Takes away the branches that nothing links to, until none is left.
void check_links(const Forest& forest) {
  const auto check = [&](Link link) {
    require(link < std::ssize(forest.branches) && ~link < std::ssize(forest.leaves),
            "a tree links to a node that does not exist");
  };
  std::ranges::for_each(forest.roots, check);
  std::vector<int> parents(forest.branches.size());
  for (const Branch& branch : forest.branches) {
    for (const Link child : {branch.if_true, branch.if_false}) {
      check(child);
      if (child >= 0) ++parents[child];
    }
  }
  std::vector<Link> removed;
  for (Link link = 0; link < std::ssize(parents); ++link) {
    if (parents[link] == 0) removed.push_back(link);
  }
  for (size_t next = 0; next < removed.size(); ++next) {
    const Branch& branch = forest.branches[removed[next]];
    for (const Link child : {branch.if_true, branch.if_false}) {
      if (child >= 0 && --parents[child] == 0) removed.push_back(child);
    }
  }
  require(removed.size() == parents.size(), "the nodes of a tree form a cycle");
}

}  // namespace

ForestView::ForestView(const Attributes& attrs)
    : roots(unpack<Link>(attrs[attr::roots])),
      branches(unpack<Branch>(attrs[attr::branches])),
      votes(unpack<Vote>(attrs[attr::votes])),
      first_votes(attrs[attr::first_votes]),
      members(attrs[attr::members]),
      targets(attrs[attr::targets]),
      aggregate(static_cast<Aggregate>(attrs[attr::aggregate])) {}

bool ForestView::passes(const Branch& branch, double x) const {
  if (std::isnan(x)) return branch.true_if_missing;
  if (branch.test == Test::LessOrEqual) return x <= branch.threshold;
  if (branch.test == Test::Less) return x < branch.threshold;
  if (branch.test == Test::GreaterOrEqual) return x >= branch.threshold;
  if (branch.test == Test::Greater) return x > branch.threshold;
  if (branch.test == Test::Equal) return x == branch.threshold;
  if (branch.test == Test::NotEqual) return x != branch.threshold;
  auto member = members.begin() + static_cast<int64_t>(branch.threshold);
  while (!std::isnan(*member) && *member != x) ++member;
  return *member == x;
}

Value forest_scores(Builder& b, const Value& rows, const Forest& forest) {
  // It is not registered, so its attributes can only come from here.
  static const Op op = Op(op::WalkTrees)
                           .shape(walk_trees_shape)
                           .kernel(walk_trees_kernel)
                           .no_gradient("trees are constant piece by piece");
  require(!forest.roots.empty(), "needs at least one tree");
  check_links(forest);
  int64_t features = 0;
  for (const Branch& branch : forest.branches) {
    require(branch.feature >= 0, "a tree cannot read the feature {}", branch.feature);
    features = std::max(features, int64_t{branch.feature} + 1);
  }
  std::vector<Vote> votes;
  Ints first_votes{0};
  for (const std::vector<Vote>& leaf : forest.leaves) {
    for (const Vote& vote : leaf) {
      require(vote.target >= 0 && vote.target < forest.targets,
              "a leaf votes for target {}, but there are {}", vote.target, forest.targets);
      votes.push_back(vote);
    }
    first_votes.push_back(std::ssize(votes));
  }
  const Value real = is_float(rows.dtype()) ? as_real(b, rows) : b.cast(rows, DType::Float64);
  return Scope::of(b).add(op, {real},
                          {{attr::roots, pack(forest.roots)},
                           {attr::branches, pack(forest.branches)},
                           {attr::votes, pack(votes)},
                           {attr::first_votes, first_votes},
                           {attr::members, forest.members},
                           {attr::features, features},
                           {attr::targets, forest.targets},
                           {attr::aggregate, static_cast<int>(forest.aggregate)}});
}

}  // namespace plait
