#pragma once

#include <vector>

#include "ir/op_definition.h"
#include "plait/builder.h"
#include "runtime/distributed/exchange.h"

namespace plait {

/// Adds to a step's graph the nodes that combine the ranks' results. Its methods are called in the
/// order in which they stand here.
class Combiner {
 public:
  /// `samples` is this rank's count of them.
  Combiner(Builder& b, distributed::Exchange& exchange, std::vector<Value> weights,
           const Value& samples, bool sends_bfloat16);

  /// This rank's term of a mean over the ranks.
  Value weighted(const Value& x);
  /// Takes this rank's term of a weight's gradient. A bucket leaves once it is full or the last.
  void send(size_t weight, const Value& gradient);

  /// Ends the part of the step that may fail, and returns the loss of the whole batch.
  Value whole_loss(const Value& loss);
  /// For each weight, the sum of what the ranks have sent; with shards, this rank's part of it.
  std::vector<Value> gradients();
  /// The sums of small tensors over the ranks.
  std::vector<Value> sums(const std::vector<Value>& terms);

  bool is_sharded() const { return exchange_.is_sharded(); }
  /// The elements of a weight that this rank updates.
  distributed::Range shard(size_t weight) const { return shards_[weight]; }
  /// The new weights, from each rank's new shards.
  std::vector<Value> gathered(const std::vector<Value>& shards);

 private:
  struct Bucket {
    std::vector<size_t> weights;
    std::vector<Value> gradients;
    int64_t bytes = 0;
  };

  Results add(const Op& op, const std::vector<Value>& inputs, const Attributes& attrs = {});
  void dispatch_bucket();

  Builder& b_;
  distributed::Exchange& exchange_;
  std::vector<Value> weights_;
  bool sends_bfloat16_;
  int64_t bucket_bytes_;
  Value share_, token_;
  size_t gradients_taken_ = 0;
  Bucket filling_;
  std::vector<Bucket> sent_;
  std::vector<distributed::Range> shards_;
};

}  // namespace plait
