#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "ir/graph.h"
#include "plait/session.h"

namespace plait {

class Backend;
class Executor;

/// What a run reports after each node of the main graph that computes something.
struct StepReport {
  /// A node of the lowered graph. Its name is that of the last node that went into it.
  const Node& node;
  /// An input that is absent is null; one that a kernel has packed has a shape but no data.
  std::span<const Tensor* const> inputs;
  std::span<Tensor* const> outputs;
  /// For each output, its name in the model, if it has one and is laid out as the model says.
  std::span<const std::string> output_names;
  double seconds;
};
using StepObserver = std::function<void(const StepReport&)>;

/// The graph that a Session compiles: inputs with defaults become constants, unless they are named
/// in `fed`; the outputs are those that the options ask for; and symbols are separated.
Graph specialize(const Graph& graph, const SessionOptions& options, const Strings& fed = {});

/// Whether the two are one tensor in the host's memory, with some elements.
bool is_same_array(const Tensor& a, const Tensor& b);

/// A graph, lowered and planned. Session and Trainer wrap it; any number of threads may run it.
class Program {
 public:
  /// `donated` names inputs whose buffers a run may overwrite, and return as outputs: this is how
  /// weights are updated in place. Such an input is overwritten only after its last read.
  Program(Graph graph, const SessionOptions& options, const Strings& donated = {});
  ~Program();

  /// Takes the graph's inputs in order, which must fit their types. An empty Tensor() in `outputs`
  /// is replaced by the result, on the host unless it is result_on_device(); any other is the
  /// buffer for it. Of results that would share memory, all but the last are copies. A buffer may
  /// be the same array as an input, which is then updated in place as far as the graph allows.
  void run(std::span<const Tensor* const> inputs, std::span<Tensor> outputs,
           const StepObserver* observer = nullptr) const;

 private:
  int threads_;
  bool has_device_ = false;
  std::vector<bool> donated_;
  std::unique_ptr<Executor> executor_;
};

}  // namespace plait
