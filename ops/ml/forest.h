// Decision trees in the one form that runs, to which each of ONNX's three tree ops is translated.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "plait/builder.h"

namespace plait {

struct Forest {
  /// In the order of TreeEnsemble's numbers for them.
  enum class Test : uint16_t {
    LessOrEqual,
    Less,
    GreaterOrEqual,
    Greater,
    Equal,
    NotEqual,
    Member
  };
  enum class Aggregate { Average, Sum, Min, Max };

  /// An index into `branches`, or the complement (~) of a leaf's index.
  using Link = int32_t;

  struct Branch {
    /// For Test::Member, where its set starts in `members`.
    double threshold;
    int32_t feature;
    Link if_true;
    Link if_false;
    Test test;
    uint16_t true_if_missing;
  };
  /// What a leaf gives to one target.
  struct Vote {
    int64_t target;
    double weight;
  };

  std::vector<Link> roots;
  std::vector<Branch> branches;
  /// Sets of numbers, each ended by a NaN.
  Floats members;
  std::vector<std::vector<Vote>> leaves;
  int64_t targets = 1;
  Aggregate aggregate = Aggregate::Sum;
};

/// A forest where it lies in the attributes of a WalkTrees node.
struct ForestView {
  explicit ForestView(const Attributes& attrs);

  /// Whether a sample goes to the branch's `if_true`.
  bool passes(const Forest::Branch& branch, double x) const;
  std::span<const Forest::Vote> votes_of(int64_t leaf) const {
    return votes.subspan(first_votes[leaf], first_votes[leaf + 1] - first_votes[leaf]);
  }
  bool adds() const {
    return aggregate == Forest::Aggregate::Sum || aggregate == Forest::Aggregate::Average;
  }

  std::span<const Forest::Link> roots;
  std::span<const Forest::Branch> branches;
  std::span<const Forest::Vote> votes;
  std::span<const int64_t> first_votes;
  std::span<const double> members;
  int64_t targets;
  Forest::Aggregate aggregate;
};

/// The scores float64[N, targets] of the samples [N, F]. Throws if a link, a feature or a target is
/// out of range, or if the branches form a cycle.
Value forest_scores(Builder& b, const Value& rows, const Forest& forest);

}  // namespace plait
