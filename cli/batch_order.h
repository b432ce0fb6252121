#pragma once

#include <string>

#include "cli/dataset.h"
#include "cli/training_ranks.h"

namespace plait::cli {

struct EpochOptions {
  int epochs = 1;
  /// Of all ranks together; 0 for the default.
  int batch_size = 0;
  bool shuffle = true;
  /// The share of the examples that is held out.
  double validation = 0;
  int seed = 0;
  std::string checkpoint;
  bool resume = false;
  /// May be empty.
  std::string curve;
};

/// Which examples each step gets. It follows from the options and the step's number alone, so a run
/// that is resumed goes on with the very next batch.
class BatchOrder {
 public:
  BatchOrder(const Dataset& data, const EpochOptions& options, const Ranks& ranks);

  int64_t batch_size() const { return batch_size_; }
  int64_t steps_per_epoch() const { return (usable(training_) + batch_size_ - 1) / batch_size_; }
  /// The batches of an epoch, which counts from 0.
  std::vector<Ints> training_batches(int64_t epoch) const;
  /// This rank's part of one of those, which may be empty.
  Ints own_part(const Ints& batch) const;
  /// The least of a batch that the model can run on.
  Ints smallest_part(const Ints& batch) const { return {batch.begin(), batch.begin() + unit_}; }

  bool validates() const { return !validation_.empty(); }
  /// This rank's own.
  std::vector<Ints> validation_batches() const;

 private:
  int64_t usable(const Ints& examples) const { return std::ssize(examples) / unit_ * unit_; }
  std::vector<Ints> in_batches(const Ints& examples, int64_t size) const;
  Ints shuffled(Ints examples, int64_t round) const;

  const EpochOptions& options_;
  const Ranks& ranks_;
  int64_t batch_size_;
  /// Examples are dealt out this many at a time: the model's fixed batch size, or 1.
  int64_t unit_;
  Ints training_, validation_;
};

}  // namespace plait::cli
