#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plait/model.h"

namespace plait {

struct SessionOptions {
  std::string device = "cpu";
  /// 0 means every core that the process may use.
  int threads = 0;
  /// What the operands of matrix products and convolutions are rounded to: nothing with "fp32",
  /// bfloat16 with "bf16" (on the CPU), or TensorFloat-32 with "tf32" (on CUDA).
  std::string precision = "fp32";
  /// Without it, the graph runs as it is written, on the reference kernels.
  bool optimize = true;
  /// The values to return, intermediates included. By default, the model's outputs.
  std::vector<std::string> outputs = {};
  /// Rewrites to leave out, by name.
  std::vector<std::string> disabled_patterns = {};
  /// For each of these outputs, the input that it becomes in the next run, unless that is fed. They
  /// are kept rather than returned, and runs take turns.
  std::map<std::string, std::string> state = {};
  /// The most bytes of the host's memory for weights and for all runs that are under way.
  std::optional<int64_t> memory_limit = {};
};

/// How a run may end early, with an Error. Both are looked at between nodes, inside loops too.
struct RunOptions {
  /// In seconds from the start of the call.
  std::optional<double> timeout = {};
  /// Called often, on the thread of the run. If it returns true, the run ends.
  std::function<bool()> cancelled = {};
};

/// A model compiled for a device. Many threads may run one Session at once, and it stays usable
/// after an error. Inputs are read where they lie, and never written to.
class Session {
 public:
  explicit Session(Model model, const SessionOptions& options = {});
  explicit Session(const std::string& path, const SessionOptions& options = {});

  const std::vector<Port>& inputs() const&;
  std::vector<Port> inputs() const&& { return inputs(); }
  const std::vector<Port>& outputs() const&;
  std::vector<Port> outputs() const&& { return outputs(); }

  /// Returns the outputs, in order. Those named in `buffers` are written into the tensors given
  /// there, which need the right type and shape.
  NamedTensors run(const NamedTensors& feeds, const NamedTensors& buffers = {},
                   const RunOptions& options = {}) const;

  /// The same by position, in the order of inputs() and outputs(), which spares a small model the
  /// look-ups. An empty Tensor() in `feeds` takes the input's default; one in `results` is replaced
  /// by the output, and any other is the buffer for it.
  void run_into(std::span<const Tensor> feeds, std::span<Tensor> results,
                const RunOptions& options = {}) const;

  /// As run(), and writes the time of each step to a JSON file that Perfetto opens.
  NamedTensors trace(const NamedTensors& feeds, const std::string& path) const;

  /// Copies of what SessionOptions::state carries, by the names of the inputs.
  NamedTensors state() const;
  /// Forgets it, so that the next run is as the first.
  void reset_state() const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace plait
