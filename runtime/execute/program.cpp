#include "runtime/execute/program.h"

#include <algorithm>

#include "base/memory.h"
#include "base/parallel.h"
#include "builder/replay.h"
#include "builder/scope.h"
#include "ir/storage.h"
#include "patterns/branch_sizes.h"
#include "patterns/folding_allowance.h"
#include "plait/op/kernel_context.h"
#include "runtime/backend/device.h"
#include "runtime/execute/executor.h"

namespace plait {
namespace {

void require_on_host(const Tensor& tensor) {
  require(!tensor.is_cuda(), "{} needs device=\"cuda\", but this runs on the CPU", tensor);
}

// The buffers that are inputs too. A run would write to one while it still reads it. So it gets the
// input as a donated one instead, and the result is copied unless it has ended up there.
class SharedBuffers {
 public:
  SharedBuffers(std::span<const Tensor* const> inputs, std::span<Tensor> outputs,
                std::vector<std::shared_ptr<const void>>& owners) {
    for (Tensor& output : outputs) {
      for (size_t i = 0; output.kind() == Kind::Tensor && i < inputs.size(); ++i) {
        if (!is_same_array(output, *inputs[i])) continue;
        owners.resize(inputs.size());
        owners[i] = std::make_shared<char>();
        buffers_.emplace_back(&output, std::exchange(output, {}));
      }
    }
  }

  void deliver(std::span<Tensor> outputs) {
    for (auto& [result, buffer] : buffers_) {
      for (Tensor& other : outputs) {
        if (&other != result && other.kind() == Kind::Tensor && other.raw() == buffer.raw())
          other = other.clone();
      }
    }
    for (auto& [result, buffer] : buffers_) {
      require(result->dtype() == buffer.dtype() && result->shape() == buffer.shape(),
              "the buffer that an output shares with an input must be {}, got {}", *result, buffer);
      copy_elements(*result, buffer);
      *result = std::move(buffer);
    }
  }

 private:
  std::vector<std::pair<Tensor*, Tensor>> buffers_;
};

}  // namespace

bool is_same_array(const Tensor& a, const Tensor& b) {
  return a.kind() == Kind::Tensor && b.kind() == Kind::Tensor && a.raw() == b.raw() &&
         !a.is_cuda() && a.size() > 0 && a.dtype() == b.dtype() && a.shape() == b.shape();
}

Graph specialize(const Graph& original, const SessionOptions& options, const Strings& fed) {
  Graph graph = separate_symbols(original);
  if (!options.outputs.empty()) {
    graph.outputs.clear();
    for (const std::string& name : options.outputs) {
      require(std::ranges::count(options.outputs, name) == 1, "the output '{}' is asked for twice",
              name);
      graph.outputs.push_back({name, graph.find(name)});
    }
  }
  require(!graph.outputs.empty(), "the model has no outputs");
  // Types that depend on these values are sharpened when the graph is next copied, as lowering
  // does.
  std::erase_if(graph.inputs, [&](const Graph::Input& input) {
    ValueInfo& info = graph.values[input.value];
    if (!input.fallback || std::ranges::count(fed, info.name)) return false;
    info.fact = fact_of(*input.fallback);
    graph.weights.push_back(input.value);
    return true;
  });
  return graph;
}

Program::Program(Graph graph, const SessionOptions& options, const Strings& donated)
    : threads_(options.threads ? options.threads : default_threads()) {
  const std::shared_ptr<const Backend> backend = make_backend(options);
  if (const auto* device = dynamic_cast<const DeviceBackend*>(backend.get())) {
    device->require_device();
    has_device_ = true;
  }
  if (!donated.empty()) donated_.resize(graph.inputs.size());
  for (const std::string& name : donated) {
    const auto input = std::ranges::find(graph.inputs, graph.find(name), &Graph::Input::value);
    require(input != graph.inputs.end(), "'{}' is not an input", name);
    donated_[input - graph.inputs.begin()] = true;
  }
  const ThreadLimit limit(threads_);
  const FoldingAllowance allowance;
  Graph lowered = backend->lower(std::exchange(graph, {}));
  if (options.optimize) lowered = with_sizes_in_branches(std::exchange(lowered, {}));
  executor_ = std::make_unique<Executor>(std::move(lowered), backend);
}

Program::~Program() {
  executor_.reset();
  trim_heap();
}

void Program::run(std::span<const Tensor* const> inputs, std::span<Tensor> outputs,
                  const StepObserver* observer) const {
  if (!has_device_) {
    for (const Tensor* input : inputs) require_on_host(*input);
    for (const Tensor& output : outputs) require_on_host(output);
  }
  // A donated input gets a count of its own, so that the run sees it as unshared while the caller
  // keeps it.
  std::vector<std::shared_ptr<const void>> owners(donated_.size());
  for (size_t i = 0; i < std::min(owners.size(), inputs.size()); ++i) {
    using Owner = std::shared_ptr<const void>;
    if (donated_[i]) owners[i] = std::make_shared<Owner>(TensorStorage::owner(*inputs[i]));
  }
  // Which results are the run's own, rather than buffers of the caller's.
  thread_local std::vector<bool> spare;
  std::vector<bool> made = std::move(spare);
  made.clear();
  for (const Tensor& output : outputs) made.push_back(output.kind() == Kind::None);

  SharedBuffers shared(inputs, outputs, owners);
  const ThreadLimit limit(threads_);
  executor_->run(inputs, owners, outputs, observer);
  shared.deliver(outputs);

  // The caller may write to a result, so none may share memory with a weight or another result.
  for (size_t i = 0; i < outputs.size(); ++i) {
    const bool exclusive =
        outputs[i].kind() == Kind::Tensor && TensorStorage::owner(outputs[i]).use_count() == 1;
    if (made[i] && !exclusive) outputs[i] = outputs[i].clone();
  }
  spare = std::move(made);
}

}  // namespace plait
