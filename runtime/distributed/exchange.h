#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/op_definition.h"
#include "runtime/distributed/bucket.h"
#include "runtime/distributed/job.h"

namespace plait::distributed {

/// The collectives of one training step, as ops, and the state that they share. A graph uses them
/// in the order of Ops, to which `token` holds them, and must not outlive this object.
class Exchange {
 public:
  struct Ops {
    /// (samples) -> share, token. The ranks have a rendezvous, and each learns its share of their
    /// samples.
    Op share;
    /// (token, tensors...; bucket) -> token. Starts their sum over the ranks, and does not wait.
    Op send;
    /// (token, loss) -> loss, token. Waits for the sums, and the ranks have another rendezvous:
    /// nothing may fail after it. The loss is the mean of theirs, by their shares.
    Op verdict;
    /// (token; bucket) -> the sums, or this rank's shards of them. They are views of the bucket,
    /// which `gather` overwrites.
    Op receive;
    /// (token, tensors...) -> token, their sums over the ranks. For small tensors.
    Op sum;
    /// (weights..., shards..., token; bucket) -> the weights, made of all the ranks' shards.
    Op gather;
  };

  struct Step {
    /// For the rendezvous.
    std::string call;
    /// Replaces the graph's count.
    std::optional<double> samples;
    /// Otherwise no bucket travels: what `receive` gives means nothing, and `gather` changes
    /// nothing.
    bool updates = true;
  };

  Exchange(Job& job, Link& link, bool is_sharded);
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;

  const Ops& ops() const { return ops_; }
  bool is_sharded() const { return is_sharded_; }
  /// For weights of type `dtype`, whose gradients travel as `sent`. Returns the bucket's number.
  int add_bucket(std::vector<Shape> shapes, DType dtype, DType sent);
  const Bucket& bucket(int number) const { return buckets_[number].first; }

  /// Before each run of the graph.
  void begin(Step step);
  /// After a run that has thrown: makes the other ranks' runs throw too. If it was another rank
  /// that refused the step, this throws that rank's error.
  void abandon(const std::string& reason);
  /// The first rank whose loss was not finite in the last step.
  std::optional<int> diverged_rank() const { return diverged_rank_; }

 private:
  enum class Stage { BeforeShare, BeforeVerdict, AfterVerdict };

  void define_ops();
  Floats rendezvous(double number);
  void start_next_sum(void* stream);
  Tensor received(const Attributes& attrs, int tensor) const;

  void share(KernelContext& c);
  void send(KernelContext& c);
  void verdict(KernelContext& c);
  void receive_shape(ShapeContext& c) const;
  void receive(KernelContext& c);
  void sum(KernelContext& c);
  void gather(KernelContext& c);

  Job& job_;
  Link& link_;
  bool is_sharded_;
  Ops ops_;
  /// Each with the type that gradients have in it.
  std::vector<std::pair<Bucket, DType>> buckets_;

  Step step_;
  Stage stage_ = Stage::BeforeShare;
  size_t buckets_sent_ = 0;
  Floats shares_;
  /// What a rendezvous of this step has thrown.
  std::exception_ptr refusal_;
  std::optional<int> diverged_rank_;
};

}  // namespace plait::distributed
