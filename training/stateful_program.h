#pragma once

#include <span>
#include <vector>

#include "plait/model.h"
#include "runtime/backend/device.h"
#include "runtime/execute/program.h"
#include "training/weights.h"

namespace plait {

/// A Program of whose inputs only some are fed. The others are tensors that it shares with its
/// owner, and may overwrite. One thread at a time may run it.
class StatefulProgram {
 public:
  /// Each input is in `fed` or in `held`. The graph's last outputs replace those named in
  /// `updated`.
  StatefulProgram(Graph graph, const SessionOptions& options, const std::vector<Port>& fed,
                  const TensorMap& held, const Strings& updated = {});

  /// Returns the other outputs, which the caller may move from. The current memory limit holds only
  /// until the first held tensor is overwritten, so that it cannot leave an update half done.
  std::span<Tensor> run(std::span<const Tensor> feeds);

 private:
  struct Inputs {
    /// For each input, its tensor if it is held.
    std::vector<Tensor> held;
    /// For each feed, the position of its input.
    std::vector<size_t> fed;
  };
  static Inputs sort_inputs(const Graph& graph, const std::vector<Port>& fed,
                            const TensorMap& held);
  bool lies_in_state(const Tensor& tensor) const;
  bool has_overwritten_state(const StepReport& step) const;
  void store_updates(std::span<const Tensor> updates);

  Inputs inputs_;
  std::vector<const Tensor*> arguments_;
  std::vector<Tensor> updated_;
  std::vector<Tensor> results_;
  Program program_;
  /// With it, the copies of store_updates() need one wait rather than one each.
  std::unique_ptr<DeviceQueue> queue_;
};

}  // namespace plait
