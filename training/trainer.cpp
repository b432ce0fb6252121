#include "plait/trainer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <mutex>

#include "autodiff/parameters.h"
#include "base/memory.h"
#include "base/warning.h"
#include "ir/convert.h"
#include "ir/device_memory.h"
#include "ir/dims.h"
#include "plait/op/check.h"
#include "runtime/session/feeds.h"
#include "training/checkpoint.h"
#include "training/parameters/torch_training.h"
#include "training/replicas.h"
#include "training/stateful_program.h"
#include "training/step_graph.h"
#include "training/target_checks.h"
#include "training/weight_store.h"

namespace plait {
namespace {

using distributed::before_rendezvous;
using distributed::Job;

void check(const TrainerOptions& options) {
  require(options.accumulate >= 1, "accumulate must be 1 or more, got {}", options.accumulate);
  require(options.clip_norm.value_or(1) > 0, "clip_norm must be positive, got {}",
          options.clip_norm.value_or(1));
  require(options.memory_limit.value_or(1) > 0,
          "memory_limit must be a positive number of bytes, got {}",
          options.memory_limit.value_or(1));
  const std::string& precision = options.exchange_precision;
  require(precision == "fp32" || precision == "bf16",
          "exchange_precision must be 'fp32' or 'bf16', got '{}'", precision);
  require(options.distributed || (precision == "fp32" && !options.shard_optimizer),
          "exchange_precision and shard_optimizer are only for distributed training");
}

double checked_rate(double rate) {
  require(std::isfinite(rate) && rate >= 0, "the learning rate must be 0 or more, got {}", rate);
  return rate;
}

}  // namespace

// The scalars that steer the graphs, which are written before each run.
struct TrainerControls {
  Tensor rate = Tensor::scalar(0.0);
  Tensor update = Tensor::scalar<int64_t>(0);
  Tensor updates_now = Tensor::scalar(true);
  Tensor random_key = Tensor::scalar<int64_t>(0);

  TensorMap added_to(TensorMap tensors) const {
    tensors.insert({{kRateInput, rate},
                    {kUpdateInput, update},
                    {kUpdatesNowInput, updates_now},
                    {kRandomKeyInput, random_key}});
    return tensors;
  }
};

class Trainer::State {
 public:
  State(Model model, const TrainerOptions& options)
      : options_(options),
        progress_{.seed = options.seed},
        mutex_(options.distributed ? Job::get().mutex() : own_mutex_) {
    const auto lock = this->lock();
    Graph file;
    before_rendezvous(options.distributed, [&] {
      check(options);
      if (options.memory_limit) budget_ = std::make_shared<MemoryBudget>(*options.memory_limit);
      rule_ = update_rule(options.optimizer);
      file = with_nodes_as_weights(graph_of(model));
    });
    model = model_of(nullptr);
    if (options.distributed) file = join_replicas(file);
    together("compilation", [&] {
      Restoration restored = restore_parameters(file);
      std::ranges::for_each(restored.warnings, warn);
      const std::string lost = torch::loss_of_training_mode(restored.graph, options.training_mode);
      if (!lost.empty()) warn(lost);
      start(WeightStore(std::exchange(file, {}), std::move(restored)));
    });
  }

  bool is_distributed() const { return options_.distributed; }
  const FeedChecker& feed_checker() const { return *feed_checker_; }
  const std::vector<Port>& outputs() const { return outputs_; }
  const std::string& loss_name() const { return loss_name_; }
  const Strings& trained() const { return run_.trained; }
  /// Recursive, since a schedule may ask its Trainer for something.
  std::unique_lock<std::recursive_mutex> lock() {
    fork_watch_.require_usable(mutex_);
    return std::unique_lock(mutex_);
  }

  Progress& progress() { return progress_; }
  double learning_rate() const { return progress_.learning_rate.value_or(rule_.learning_rate); }

  void step(std::span<const Tensor> feeds, std::span<Tensor> results,
            std::optional<double> samples) {
    require_idle();
    before_rendezvous(is_distributed(), [&] {
      feed_checker_->check(feeds);
      check_targets_(feeds);
      require(results.size() == outputs_.size(), "the trainer has {} outputs, not {}",
              outputs_.size(), results.size());
      require(!samples || (std::isfinite(*samples) && *samples >= 0),
              "samples must be 0 or more, got {}", samples.value_or(0));
      set_controls();
    });
    const Working working(*this);
    const std::span<Tensor> all =
        run_.exchange ? run_with_ranks(feeds, samples) : run_.step->run(feeds);
    if (!all.back().item<bool>()) refuse_step(all[results.size()].values<double>());
    hand_over(all, results);
    ++progress_.steps;
  }

  NamedTensors evaluate(const NamedTensors& named_feeds) {
    require_idle();
    const std::vector<Tensor> feeds = by_position(named_feeds);
    feed_checker_->check(feeds);
    check_targets_(feeds);
    const Working working(*this);
    if (!run_.evaluation) {
      const Objective objective(run_.weights.model(), options_, Objective::Use::Evaluation);
      evaluated_ = model_of(Graph(objective.graph)).outputs();
      EvaluationGraph evaluation(objective, run_.weights.changing, options_);
      run_.evaluation = compile(std::move(evaluation.graph), evaluation.frozen, {});
    }
    set_random_key();
    std::vector<Tensor> results(evaluated_.size());
    hand_over(run_.evaluation->run(feeds), results);
    return by_name(evaluated_, std::move(results));
  }

  /// A language model's cache is passed over, if it is empty.
  std::vector<Tensor> by_position(const NamedTensors& feeds) const {
    NamedTensors used;
    for (const auto& [name, tensor] : feeds) {
      if (std::ranges::count(unfed_, name) == 0) {
        used.set(name, tensor);
        continue;
      }
      require(
          std::ranges::count(to_floats(tensor.to_host()), 0) == tensor.size() && tensor.size() <= 1,
          "a language model is trained on whole sequences, with no past; leave '{}' out", name);
    }
    return feed_checker_->by_position(used);
  }

  const WeightStore& weights() const { return run_.weights; }

  void set_weights(const NamedTensors& given) {
    require_idle();
    TensorMap tensors =
        before_rendezvous(is_distributed(), [&] { return run_.weights.converted(given); });
    if (replicas_) tensors = replicas_->from_first_rank("set_weights", tensors);
    TensorMap& state = run_.weights.state;
    TensorMap frozen;
    for (const auto& [name, tensor] : tensors) {
      if (!state.contains(name) && !identical(tensor, run_.weights.at(name))) frozen[name] = tensor;
    }
    if (!frozen.empty()) replace_frozen_weights(std::move(frozen));
    for (const auto& [name, tensor] : tensors) {
      if (state.contains(name)) copy_elements(tensor, state.at(name));
    }
  }

  void save_checkpoint(const std::string& path, std::map<std::string, std::string> notes) const {
    Checkpoint noted = checkpoint();
    noted.identity.merge(notes);
    if (replicas_) return replicas_->save(path, noted, run_.layout);
    write_checkpoint(path, noted);
  }

  void load_checkpoint(const std::string& path) {
    require_idle();
    try {
      load(path);
    } catch (const Error&) {
      if (!load_with_files_weights(path)) throw;
    }
  }

 private:
  // All that depends on which weights are trained.
  struct Run {
    WeightStore weights;
    /// See StepGraph.
    Strings trained, statistics;
    StateLayout layout;
    /// Null unless training is distributed.
    std::unique_ptr<distributed::Exchange> exchange;
    std::unique_ptr<StatefulProgram> step, evaluation;
  };

  // Marks the time in which a program is compiled or runs, and charges its memory to the budget.
  class Working {
   public:
    explicit Working(State& state) : state_(state), charged_(state.budget_.get()) {
      state_.is_working_ = true;
    }
    ~Working() { state_.is_working_ = false; }

   private:
    State& state_;
    MemoryBudget::Use charged_;
  };

  // Signal handlers and custom ops run on the thread of a step, which the lock lets in again.
  void require_idle() const {
    require(!is_working_,
            "a Trainer cannot be run or changed from inside its own step or evaluation");
  }

  // Results are the caller's, and count no more.
  void hand_over(std::span<Tensor> computed, std::span<Tensor> results) {
    for (size_t i = 0; i < results.size(); ++i) {
      results[i] = std::move(computed[i]);
      if (budget_) budget_->refund(results[i]);
    }
  }

  Checkpoint checkpoint() const {
    Checkpoint checkpoint{run_.weights.state, progress_,
                          model_identity(run_.weights.model(), run_.weights.state)};
    checkpoint.identity["optimizer"] = rule_.name;
    checkpoint.identity["accumulate"] = std::to_string(options_.accumulate);
    return checkpoint;
  }

  void load(const std::string& path) {
    const Checkpoint loaded = replicas_ ? replicas_->load(path, checkpoint(), run_.layout)
                                        : read_checkpoint(path, checkpoint());
    for (auto& [name, tensor] : run_.weights.state) copy_elements(loaded.tensors.at(name), tensor);
    progress_ = loaded.progress;
  }

  // A checkpoint may be of the file's weights as they are stored: tied ones apart, merged ones
  // together, and constants among them. No choice of parameters gives the model that it holds.
  bool load_with_files_weights(const std::string& path) {
    if (!run_.weights.differs_from_file()) return false;
    Run present = std::exchange(run_, {});
    try {
      together("compilation", [&] { start(WeightStore(present.weights.as_in_file())); });
      load(path);
    } catch (const Error&) {
      std::swap(run_, present);
      return false;
    }
    warn(
        message("'{}' holds the weights as the ONNX file stores them, and not its parameters, so "
                "training goes on with those",
                path));
    return true;
  }

  // Returns the model with the first rank's weights.
  Graph join_replicas(const Graph& model) {
    replicas_ = std::make_unique<Replicas>(model, options_);
    if (options_.threads == 0) options_.threads = replicas_->own_cores();
    return with_weights(model, replicas_->from_first_rank("first weights", stored_tensors(model)));
  }

  // If the work throws on one rank, this throws on all.
  template <class Work>
  void together(const std::string& what, const Work& work) {
    before_rendezvous(is_distributed(), work);
    if (replicas_) Job::get().rendezvous(replicas_->call(what));
  }

  void start(WeightStore weights) {
    const Working working(*this);
    run_.weights = std::move(weights);
    StepGraph step = first_step_graph();
    // The model's own copies of the changing weights can go before the step is compiled.
    run_.weights.set_model(with_weights(run_.weights.model(), run_.weights.state));
    if (options_.device == "cuda") {
      for (auto& [name, tensor] : run_.weights.state) tensor = to_cuda(tensor);
    }
    run_.step = compile(std::move(step.graph), step.frozen, run_.layout.names);
  }

  // Also settles all that depends only on the model's structure, and gives the state its values.
  StepGraph first_step_graph() {
    const Objective objective(run_.weights.model(), options_);
    if (!feed_checker_) {
      const Model ports = model_of(Graph(objective.graph));
      feed_checker_.emplace(ports.inputs(), false);
      check_targets_ = target_check(objective.graph, options_.loss);
      outputs_ = ports.outputs();
      loss_name_ = objective.loss;
      unfed_ = objective.unfed;
    }
    run_.weights.adapters = objective.adapters;

    if (replicas_) run_.exchange = replicas_->new_exchange();
    StepGraph step(objective, rule_, options_, run_.exchange.get());
    run_.trained = step.trained;
    run_.statistics = step.statistics;
    run_.layout = step.state;
    run_.weights.changing = step.changing;
    for (const std::string& name : run_.weights.changing) {
      const Tensor& initial = *stored_tensor(objective.graph, objective.graph.find(name));
      run_.weights.state[name] = initial.astype(widened(initial.dtype())).clone();
    }
    for (const std::string& name : run_.layout.names) {
      const Fact& fact = step.graph.fact(step.graph.find(name));
      run_.weights.state.try_emplace(name, fact.dtype, to_shape(*fact.shape));
    }
    return step;
  }

  std::unique_ptr<StatefulProgram> compile(Graph graph, const TensorMap& frozen,
                                           const Strings& updated) const {
    TensorMap held = controls_.added_to(run_.weights.state);
    for (const auto& [name, tensor] : frozen) {
      if (budget_) budget_->charge(tensor.raw(), tensor.bytes());
      held.emplace(name, tensor);
    }
    return std::make_unique<StatefulProgram>(std::move(graph), session_options(options_),
                                             feed_checker_->inputs(), held, updated);
  }

  // Frozen weights are constants of the compiled graphs.
  void replace_frozen_weights(TensorMap frozen) {
    Graph model;
    std::unique_ptr<distributed::Exchange> exchange;
    std::unique_ptr<StatefulProgram> program;
    together("compilation", [&] {
      const Working working(*this);
      for (auto& [name, tensor] : frozen) tensor = tensor.clone();
      model = with_weights(run_.weights.model(), frozen);
      if (replicas_) exchange = replicas_->new_exchange();
      StepGraph step(Objective(model, options_), rule_, options_, exchange.get());
      require(step.state == run_.layout,
              "these frozen weights would change which weights are trained");
      program = compile(std::move(step.graph), step.frozen, run_.layout.names);
    });
    run_.step = std::move(program);
    run_.exchange = std::move(exchange);
    run_.evaluation.reset();
    // The model's own tensors were not made under the budget, so freeing them would not tell it.
    for (const auto& [name, tensor] : frozen) {
      if (budget_) budget_->refund(run_.weights.at(name));
    }
    run_.weights.set_model(std::move(model));
  }

  void set_controls() {
    const int64_t updates = progress_.steps / options_.accumulate;
    const double factor = options_.schedule ? options_.schedule(updates) : 1;
    *controls_.rate.data<double>() = checked_rate(learning_rate() * factor);
    *controls_.update.data<int64_t>() = updates + 1;
    *controls_.updates_now.data<bool>() = (progress_.steps + 1) % options_.accumulate == 0;
    set_random_key();
  }

  void set_random_key() {
    // The multipliers keep the series of neighbouring seeds, and of ranks, far apart.
    constexpr uint64_t kSeedSpread = 0xD1342543DE82EF95, kRankSpread = 0xAF251AF3B0F025B5;
    const uint64_t rank = replicas_ ? replicas_->rank() : 0;
    *controls_.random_key.data<int64_t>() =
        static_cast<int64_t>(progress_.seed * kSeedSpread + rank * kRankSpread + progress_.steps);
  }

  std::span<Tensor> run_with_ranks(std::span<const Tensor> feeds, std::optional<double> samples) {
    // The rate is a part of the call's name, so ranks whose schedules differ are found out.
    const std::string call =
        fmt::format("step {} at a rate of {}", progress_.steps + 1, controls_.rate.item<double>());
    run_.exchange->begin({replicas_->call(call), samples, controls_.updates_now.item<bool>()});
    try {
      return run_.step->run(feeds);
    } catch (const std::exception& error) {
      run_.exchange->abandon(error.what());
      throw;
    }
  }

  // `norms` are those of the loss, the gradients and the running statistics.
  [[noreturn]] void refuse_step(std::span<const double> norms) const {
    const size_t at =
        std::ranges::find_if_not(norms, [](double x) { return std::isfinite(x); }) - norms.begin();
    std::string culprit = "the norm of the gradients";
    if (at == 0) {
      culprit = message("the loss '{}'", loss_name_);
      if (run_.exchange && run_.exchange->diverged_rank()) {
        culprit += message(" of rank {}", *run_.exchange->diverged_rank());
      }
    } else if (at <= run_.trained.size()) {
      culprit = message("the gradient of '{}'", run_.trained[at - 1]);
    } else if (at < norms.size()) {
      culprit =
          message("the running statistic '{}'", run_.statistics[at - 1 - run_.trained.size()]);
    }
    const bool is_nan = at < norms.size() && std::isnan(norms[at]);
    fail("step {} is refused, and nothing has changed: {} is not finite ({})", progress_.steps + 1,
         culprit, is_nan ? "NaN" : "infinite");
  }

  TrainerOptions options_;
  /// Null if there is no limit.
  std::shared_ptr<MemoryBudget> budget_;
  bool is_working_ = false;
  UpdateRule rule_;

  std::optional<FeedChecker> feed_checker_;
  FeedCheck check_targets_;
  /// Of a step, and of an evaluation.
  std::vector<Port> outputs_, evaluated_;
  /// See Objective.
  Strings unfed_;
  std::string loss_name_;
  TrainerControls controls_;
  Progress progress_;
  /// Null unless training is distributed.
  std::unique_ptr<Replicas> replicas_;
  Run run_;
  std::recursive_mutex own_mutex_;
  /// Distributed Trainers share one, as they share the job's communicator.
  std::recursive_mutex& mutex_;
  ForkWatch fork_watch_;
};

Trainer::Trainer(Model model, const TrainerOptions& options)
    : state_(
          with_memory_errors([&] { return std::make_unique<State>(std::move(model), options); })) {}

Trainer::Trainer(const std::string& path, const TrainerOptions& options)
    : Trainer(before_rendezvous(options.distributed, [&] { return load(path); }), options) {}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

const std::vector<Port>& Trainer::inputs() const& {
  return state_->feed_checker().inputs();
}

const std::vector<Port>& Trainer::outputs() const& {
  return state_->outputs();
}

const std::string& Trainer::loss_name() const& {
  return state_->loss_name();
}

const Strings& Trainer::trainable() const& {
  return state_->trained();
}

NamedTensors Trainer::step(const NamedTensors& feeds, std::optional<double> samples) {
  std::vector<Tensor> results(outputs().size());
  const auto ordered = [&] { return state_->by_position(feeds); };
  step_into(before_rendezvous(state_->is_distributed(), ordered), results, samples);
  return by_name(outputs(), std::move(results));
}

void Trainer::step_into(std::span<const Tensor> feeds, std::span<Tensor> results,
                        std::optional<double> samples) {
  const auto lock = state_->lock();
  state_->step(feeds, results, samples);
}

NamedTensors Trainer::evaluate(const NamedTensors& feeds) const {
  const auto lock = state_->lock();
  return with_memory_errors([&] { return state_->evaluate(feeds); });
}

int64_t Trainer::steps() const {
  const auto lock = state_->lock();
  return state_->progress().steps;
}

double Trainer::learning_rate() const {
  const auto lock = state_->lock();
  return state_->learning_rate();
}

void Trainer::set_learning_rate(double rate) {
  const auto lock = state_->lock();
  state_->progress().learning_rate = checked_rate(rate);
}

NamedTensors Trainer::weights() const {
  const auto lock = state_->lock();
  return state_->weights().all();
}

void Trainer::set_weights(const NamedTensors& weights) {
  const auto lock = state_->lock();
  with_memory_errors([&] { state_->set_weights(weights); });
}

Model Trainer::model() const {
  const auto lock = state_->lock();
  return model_of(state_->weights().merged_model());
}

void Trainer::save(const std::string& path) const {
  model().save(path);
}

void Trainer::save_checkpoint(const std::string& path,
                              const std::map<std::string, std::string>& notes) const {
  const auto lock = state_->lock();
  state_->save_checkpoint(path, notes);
}

void Trainer::load_checkpoint(const std::string& path) {
  const auto lock = state_->lock();
  state_->load_checkpoint(path);
}

}  // namespace plait
