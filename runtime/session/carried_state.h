// The values that a Session carries from one run to the next.
#pragma once

#include "base/fork.h"
#include "plait/op/parallel.h"
#include "plait/session.h"
#include "runtime/session/feeds.h"
#include "runtime/session/growing_cache.h"

namespace plait {

class CarriedState {
 public:
  /// Runs the model that wrap() returned.
  using Run = Callback<std::span<const Tensor>, std::span<Tensor>>;

  CarriedState(const Model& model, const SessionOptions& options);

  /// The model to compile: its outputs are outputs(), and then those that are carried.
  Model wrap(const Model& model, const SessionOptions& options);

  const std::vector<Port>& inputs() const { return feeds_.inputs(); }
  const std::vector<Port>& outputs() const { return outputs_; }

  /// Takes inputs() and outputs(). Calls take turns, and one that throws changes nothing.
  void run(std::span<const Tensor> feeds, std::span<Tensor> results, Run run_model);
  /// Copies, by the names of the inputs.
  NamedTensors values() const;
  void reset();

 private:
  Tensor first_value(const Feedback& feedback, std::span<const Tensor> feeds) const;

  FeedChecker feeds_;
  std::vector<Port> outputs_;
  std::vector<Feedback> feedbacks_;
  /// Empty before the first run.
  std::vector<Tensor> values_;
  CacheBuffers buffers_;
  mutable Mutex mutex_;
};

}  // namespace plait
