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

// So many samples go through one tree before the next, which keeps both in the cache.
constexpr int64_t kBlockRows = 128;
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

class Walker {
 public:
  explicit Walker(const Attributes& attrs)
      : roots_(unpack<Link>(attrs[attr::roots])),
        branches_(unpack<Branch>(attrs[attr::branches])),
        votes_(unpack<Vote>(attrs[attr::votes])),
        first_votes_(attrs[attr::first_votes]),
        members_(attrs[attr::members]),
        targets_(attrs[attr::targets]),
        aggregate_(static_cast<Aggregate>(attrs[attr::aggregate])) {}

  int64_t cost_per_row() const { return kWalkCost * std::ssize(roots_); }

  template <class T>
  void score(const T* rows, int64_t count, int64_t features, double* all_scores) const {
    // For a minimum or maximum, NaN stands for "no vote yet".
    const bool adds = aggregate_ == Aggregate::Sum || aggregate_ == Aggregate::Average;
    const std::span scores(all_scores, count * targets_);
    std::ranges::fill(scores, adds ? 0 : std::numeric_limits<double>::quiet_NaN());
    for (const Link root : roots_) {
      for (int64_t row = 0; row < count; ++row) {
        cast_votes(find_leaf(root, rows + row * features), all_scores + row * targets_);
      }
    }
    for (double& score : scores) {
      if (!adds && std::isnan(score)) score = 0;
      if (aggregate_ == Aggregate::Average) score /= static_cast<double>(roots_.size());
    }
  }

 private:
  bool passes(const Branch& branch, double x) const {
    if (branch.test == Test::LessOrEqual) [[likely]]
      return x <= branch.threshold;
    if (branch.test == Test::Less) return x < branch.threshold;
    if (branch.test == Test::GreaterOrEqual) return x >= branch.threshold;
    if (branch.test == Test::Greater) return x > branch.threshold;
    if (branch.test == Test::Equal) return x == branch.threshold;
    if (branch.test == Test::NotEqual) return x != branch.threshold;
    auto member = members_.begin() + static_cast<int64_t>(branch.threshold);
    while (!std::isnan(*member) && *member != x) ++member;
    return *member == x;
  }

  template <class T>
  int64_t find_leaf(Link link, const T* sample) const {
    while (link >= 0) {
      const Branch& branch = branches_[link];
      const double x = sample[branch.feature];
      const bool holds = std::isnan(x) ? branch.true_if_missing : passes(branch, x);
      link = holds ? branch.if_true : branch.if_false;
    }
    return ~link;
  }

  void cast_votes(int64_t leaf, double* scores) const {
    for (int64_t i = first_votes_[leaf]; i < first_votes_[leaf + 1]; ++i) {
      const auto [target, weight] = votes_[i];
      double& score = scores[target];
      if (aggregate_ == Aggregate::Min) {
        score = std::fmin(score, weight);
      } else if (aggregate_ == Aggregate::Max) {
        score = std::fmax(score, weight);
      } else {
        score += weight;
      }
    }
  }

  std::span<const Link> roots_;
  std::span<const Branch> branches_;
  std::span<const Vote> votes_;
  const Ints& first_votes_;
  const Floats& members_;
  int64_t targets_;
  Aggregate aggregate_;
};

void walk_trees_shape(ShapeContext& c) {
  const int64_t features = c.attrs()[attr::features];
  require(!provably_less(c.shape(0)[1], features),
          "the trees read {} features, but the input is {}", features, c.shape(0));
  c.set_shape(0, {c.shape(0)[0], c.attrs()[attr::targets]});
}

void walk_trees_kernel(KernelContext& c) {
  const Walker walker(c.attrs());
  const Tensor& x = c.input(0);
  const int64_t features = x.dim(1), targets = c.output().dim(1);
  double* scores = c.output().data<double>();
  dispatch_float(x.dtype(), [&]<class T>() {
    parallel_for(x.dim(0), walker.cost_per_row(), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; row += kBlockRows) {
        walker.score(x.data<T>() + row * features, std::min(kBlockRows, end - row), features,
                     scores + row * targets);
      }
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
