#pragma once

#include <functional>
#include <memory>
#include <string>

#include "training/checkpoint.h"
#include "training/updater.h"

namespace plait {

/// Keeps a Trainer's state the same as that of its likes on the other ranks. Every rank calls each
/// method that is not const, holding the job's mutex.
class Replicas {
 public:
  /// Throws on all ranks unless they agree about the model and the options.
  Replicas(const Graph& model, const TrainerOptions& options);

  int rank() const { return job_.rank(); }
  /// How many threads this rank can have without taking another's cores.
  int own_cores() const { return own_cores_; }
  /// For one step graph.
  std::unique_ptr<distributed::Exchange> new_exchange() const;
  /// A name for a rendezvous, which tells this Trainer's from another's.
  std::string call(const std::string& what) const;

  /// Rank 0's tensors. The ranks must give the same names and types.
  TensorMap from_first_rank(const std::string& what, const TensorMap& own);

  /// Rank 0 writes the file as a single process would. It is left with all the sums of gradients,
  /// as it would be after loading.
  void save(const std::string& path, Checkpoint own, const StateLayout& layout);
  /// Rank 0 reads the file, and each rank returns its part, which is like `own`.
  Checkpoint load(const std::string& path, Checkpoint own, const StateLayout& layout);

 private:
  Tensor whole(const Tensor& own, const StateLayout::Shard& shard);
  Tensor move_to_first_rank(Tensor& term);

  distributed::Job& job_;
  distributed::Communicator& communicator_;
  bool is_sharded_;
  /// Counts the job's Trainers.
  int number_;
  int own_cores_;
  std::unique_ptr<distributed::Link> link_;
};

}  // namespace plait
