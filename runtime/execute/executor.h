#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/fork.h"
#include "runtime/execute/program.h"
#include "runtime/plan/plan.h"

namespace plait {

class Frame;

/// Runs one lowered graph, a model's or a body's. Each run that is under way has a Frame of its
/// own.
class Executor {
 public:
  Executor(Graph graph, const std::shared_ptr<const Backend>& backend);
  ~Executor();

  /// An input is only borrowed, unless it has an entry in `owners`, which is moved from: then it
  /// may be kept in a result, and overwritten if that was the only share of it. An output that is
  /// not none is a buffer to fill. The others are replaced, by tensors that may share memory.
  void run(std::span<const Tensor* const> inputs, std::span<std::shared_ptr<const void>> owners,
           std::span<Tensor> outputs, const StepObserver* observer = nullptr) const;
  /// The same on arguments that are handed over, and then on ones that are borrowed.
  std::vector<Tensor> call(std::vector<Tensor> arguments,
                           std::span<const Tensor* const> borrowed = {}) const;

 private:
  Plan plan_;
  mutable Mutex mutex_;
  mutable std::vector<std::unique_ptr<Frame>> idle_frames_;
};

}  // namespace plait
