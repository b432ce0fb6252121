#include "plait/session.h"

#include <algorithm>

#include "base/memory.h"
#include "plait/op/check.h"
#include "runtime/backend/device.h"
#include "runtime/execute/program.h"
#include "runtime/execute/stopping.h"
#include "runtime/session/carried_state.h"
#include "runtime/session/compiled_model.h"
#include "runtime/session/feeds.h"
#include "runtime/session/trace.h"

namespace plait {

class Session::State {
 public:
  State(Model model, SessionOptions options) {
    if (const std::optional<int64_t> limit = options.memory_limit) {
      require(*limit > 0, "memory_limit must be a positive number of bytes, got {}", *limit);
      budget_ = std::make_shared<MemoryBudget>(*limit);
    }
    const MemoryBudget::Use charged(budget_.get());
    if (!options.state.empty()) {
      model = carried.emplace(model, options).wrap(model, options);
      options.outputs.clear();
    }
    compiled.emplace(std::move(model), options);
  }

  void run(std::span<const Tensor> feeds, std::span<Tensor> results,
           const StepObserver* observer = nullptr) {
    std::optional<MemoryBudget::Use> charged;
    if (budget_) charged.emplace(budget_.get());
    with_memory_errors([&] { run_with_state(feeds, results, observer); });
    if (!budget_) return;
    for (const Tensor& result : results) budget_->refund(result);
  }

  std::optional<CarriedState> carried;
  std::optional<CompiledModel> compiled;

 private:
  void run_with_state(std::span<const Tensor> feeds, std::span<Tensor> results,
                      const StepObserver* observer) {
    if (std::ranges::any_of(feeds, &Tensor::is_cuda)) {
      for (Tensor& result : results) {
        if (result.kind() == Kind::None) result = result_on_device();
      }
    }
    if (!carried) return compiled->run(feeds, results, observer);
    carried->run(feeds, results,
                 [&](std::span<const Tensor> all_feeds, std::span<Tensor> all_results) {
                   compiled->run(all_feeds, all_results, observer);
                 });
  }

  /// Null if there is no limit.
  std::shared_ptr<MemoryBudget> budget_;
};

Session::Session(Model model, const SessionOptions& options)
    : state_(
          with_memory_errors([&] { return std::make_shared<State>(std::move(model), options); })) {}

Session::Session(const std::string& path, const SessionOptions& options)
    : Session(load(path), options) {}

const std::vector<Port>& Session::inputs() const& {
  return state_->carried ? state_->carried->inputs() : state_->compiled->inputs();
}

const std::vector<Port>& Session::outputs() const& {
  return state_->carried ? state_->carried->outputs() : state_->compiled->outputs();
}

void Session::run_into(std::span<const Tensor> feeds, std::span<Tensor> results,
                       const RunOptions& options) const {
  std::optional<RunWatch> watch;
  if (options.timeout || options.cancelled) watch.emplace(options);
  state_->run(feeds, results);
}

NamedTensors Session::run(const NamedTensors& feeds, const NamedTensors& buffers,
                          const RunOptions& options) const {
  const std::vector<Tensor> arguments = state_->compiled->feed_checker().by_position(feeds);
  std::vector<Tensor> results(outputs().size());
  for (const auto& [name, tensor] : buffers) {
    const auto port = std::ranges::find(outputs(), name, &Port::name);
    require(port != outputs().end(), "there is a buffer for '{}', which is not an output", name);
    results[port - outputs().begin()] = tensor;
  }
  run_into(arguments, results, options);
  return by_name(outputs(), std::move(results));
}

NamedTensors Session::trace(const NamedTensors& feeds, const std::string& path) const {
  std::vector<Tensor> results(outputs().size());
  Trace trace;
  const StepObserver observer = [&](const StepReport& step) { trace.add(step); };
  state_->run(state_->compiled->feed_checker().by_position(feeds), results, &observer);
  trace.save(path);
  return by_name(outputs(), std::move(results));
}

NamedTensors Session::state() const {
  return state_->carried ? state_->carried->values() : NamedTensors();
}

void Session::reset_state() const {
  if (state_->carried) state_->carried->reset();
}

}  // namespace plait
