#include "plait/session.h"

#include <algorithm>
#include <array>
#include <list>

#include "ir/fork.h"
#include "ir/memory.h"
#include "plait/op/check.h"
#include "runtime/carried_state.h"
#include "runtime/device.h"
#include "runtime/feeds.h"
#include "runtime/program.h"
#include "runtime/stopping.h"
#include "runtime/trace.h"

namespace plait {
namespace {

constexpr size_t kMaxVariants = 8;

bool overlap(const Tensor& a, const Tensor& b) {
  if (a.kind() != Kind::Tensor || b.kind() != Kind::Tensor) return false;
  const auto first = reinterpret_cast<uintptr_t>(a.raw()),
             second = reinterpret_cast<uintptr_t>(b.raw());
  return std::max(first, second) < std::min(first + a.bytes(), second + b.bytes());
}

class CompiledModel {
 public:
  CompiledModel(Model model, const SessionOptions& options)
      : options_(options), feeds_(model.inputs(), graph_of(model).symbols_are_hints) {
    for (const std::string& name : options.outputs) {
      outputs_.push_back({name, graph_of(model).fact(graph_of(model).find(name))});
    }
    if (options.outputs.empty()) outputs_ = model.outputs();
    Graph graph = specialize(graph_of(model), options);
    // The model is kept only if it may have to be compiled again; else its weights can be let go.
    if (std::ranges::any_of(inputs(), &Port::has_default)) model_ = model;
    model = model_of(nullptr);
    program_ = std::make_shared<Program>(std::move(graph), options);
  }

  const std::vector<Port>& inputs() const { return feeds_.inputs(); }
  const std::vector<Port>& outputs() const { return outputs_; }
  const FeedChecker& feed_checker() const { return feeds_; }

  void run(std::span<const Tensor> feeds, std::span<Tensor> results, const StepObserver* observer) {
    feeds_.check(feeds);
    check_buffers(feeds, results);
    std::array<const Tensor*, 16> few;
    std::vector<const Tensor*> many(feeds.size() > few.size() ? feeds.size() : 0);
    const Tensor** arguments = many.empty() ? few.data() : many.data();
    size_t count = 0;
    Strings replaced_defaults;
    for (size_t i = 0; i < feeds.size(); ++i) {
      if (inputs()[i].has_default && feeds[i].kind() == Kind::None) continue;
      if (inputs()[i].has_default) replaced_defaults.push_back(inputs()[i].name);
      arguments[count++] = &feeds[i];
    }
    try {
      if (replaced_defaults.empty()) return program_->run({arguments, count}, results, observer);
      variant(replaced_defaults)->run({arguments, count}, results, observer);
    } catch (const Error& error) {
      const std::string hint = feeds_.disagreement(feeds);
      if (hint.empty()) throw;
      fail("{} (note that {})", error.what(), hint);
    }
  }

 private:
  void check_buffers(std::span<const Tensor> feeds, std::span<Tensor> results) const {
    require(results.size() == outputs_.size(), "the session has {} outputs, not {}",
            outputs_.size(), results.size());
    for (size_t k = 0; k < results.size(); ++k) {
      if (results[k].kind() == Kind::None) continue;
      for (size_t i = 0; i < feeds.size(); ++i) {
        require(!overlap(results[k], feeds[i]), "the buffer for output '{}' overlaps input '{}'",
                outputs_[k].name, inputs()[i].name);
      }
      for (size_t j = 0; j < k; ++j) {
        require(!overlap(results[k], results[j]), "the buffers for outputs '{}' and '{}' overlap",
                outputs_[j].name, outputs_[k].name);
      }
    }
  }

  // Defaults are compiled in as constants, so feeding some of them takes another program.
  std::shared_ptr<const Program> variant(const Strings& fed) {
    const std::lock_guard lock(mutex_);
    for (const auto& [names, program] : variants_) {
      if (names == fed) return program;
    }
    auto program =
        std::make_shared<Program>(specialize(graph_of(*model_), options_, fed), options_);
    if (variants_.size() == kMaxVariants) variants_.pop_back();
    return variants_.emplace_front(fed, std::move(program)).second;
  }

  SessionOptions options_;
  FeedChecker feeds_;
  std::vector<Port> outputs_;
  std::optional<Model> model_;
  std::shared_ptr<const Program> program_;
  Mutex mutex_;
  std::list<std::pair<Strings, std::shared_ptr<const Program>>> variants_;
};

}  // namespace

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

const std::vector<Port>& Session::inputs() const {
  return state_->carried ? state_->carried->inputs() : state_->compiled->inputs();
}

const std::vector<Port>& Session::outputs() const {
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
