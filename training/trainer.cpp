#include "plait/trainer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <mutex>

#include "autodiff/parameters.h"
#include "base/cuda_module.h"
#include "base/memory.h"
#include "ir/convert.h"
#include "ir/dims.h"
#include "plait/op/check.h"
#include "runtime/session/feeds.h"
#include "training/checkpoint.h"
#include "training/replicas.h"
#include "training/stateful_program.h"
#include "training/step_graph.h"
#include "training/target_checks.h"

namespace plait {
namespace {

using distributed::before_meeting;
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

// The scalars that steer the graphs, which are written before each run.
struct Controls {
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

}  // namespace

class Trainer::State {
 public:
  State(Model model, const TrainerOptions& options)
      : options_(options),
        progress_{.seed = options.seed},
        mutex_(options.distributed ? Job::get().mutex() : own_mutex_) {
    const auto lock = this->lock();
    before_meeting(options.distributed, [&] {
      check(options);
      if (options.memory_limit) budget_ = std::make_shared<MemoryBudget>(*options.memory_limit);
      rule_ = update_rule(options.optimizer);
      model_ = recover_weights(graph_of(model));
    });
    model = model_of(nullptr);
    if (options.distributed) join_replicas();
    together("compilation", [&] {
      const Working working(*this);
      Graph graph = first_step_graph();
      // The model's own copies of the changing weights can go before the step is compiled.
      model_ = with_weights(model_, state_);
      if (options_.device == "cuda") {
        for (auto& [name, tensor] : state_) tensor = to_cuda(tensor);
      }
      step_ = compile_step(std::move(graph));
    });
  }

  bool is_distributed() const { return options_.distributed; }
  const FeedChecker& feed_checker() const { return *feed_checker_; }
  const std::vector<Port>& outputs() const { return outputs_; }
  const std::string& loss_name() const { return loss_name_; }
  const Strings& trained() const { return trained_; }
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
    before_meeting(is_distributed(), [&] {
      feed_checker_->check(feeds);
      check_targets_(feeds);
      require(results.size() == outputs_.size(), "the trainer has {} outputs, not {}",
              outputs_.size(), results.size());
      require(!samples || (std::isfinite(*samples) && *samples >= 0),
              "samples must be 0 or more, got {}", samples.value_or(0));
      set_controls();
    });
    const Working working(*this);
    const std::span<Tensor> all = exchange_ ? run_with_ranks(feeds, samples) : step_->run(feeds);
    if (!all.back().item<bool>()) refuse_step(all[results.size()].values<double>());
    hand_over(all, results);
    ++progress_.steps;
  }

  void evaluate(std::span<const Tensor> feeds, std::span<Tensor> results) {
    require_idle();
    feed_checker_->check(feeds);
    check_targets_(feeds);
    const Working working(*this);
    if (!evaluation_) {
      evaluation_ = std::make_unique<StatefulProgram>(
          evaluation_graph(Objective(model_, options_), changing_), session_options(options_),
          feed_checker_->inputs(), controls_.added_to(state_));
    }
    set_random_key();
    hand_over(evaluation_->run(feeds), results);
  }

  NamedTensors weights() const {
    NamedTensors weights;
    for (const ValueId value : stored_values(model_)) {
      const std::string& name = model_.values[value].name;
      const Tensor& stored = *stored_tensor(model_, value);
      weights.set(name, state_.contains(name) ? copy_of(name).astype(stored.dtype()) : stored);
    }
    for (const std::string& name : changing_) {
      if (!weights.find(name)) weights.set(name, copy_of(name));
    }
    return weights;
  }

  void set_weights(const NamedTensors& given) {
    require_idle();
    TensorMap tensors = before_meeting(is_distributed(), [&] { return converted_weights(given); });
    if (replicas_) tensors = replicas_->from_first_rank("set_weights", tensors);
    TensorMap frozen;
    for (const auto& [name, tensor] : tensors) {
      if (state_.contains(name) || identical(tensor, weight_named(name))) continue;
      frozen[name] = tensor;
    }
    if (!frozen.empty()) replace_frozen_weights(std::move(frozen));
    for (const auto& [name, tensor] : tensors) {
      if (state_.contains(name)) copy_elements(tensor, state_.at(name));
    }
  }

  Model model() const {
    TensorMap tensors;
    for (const std::string& name : changing_) tensors[name] = copy_of(name);
    for (const Adapter& adapter : adapters_) {
      tensors[adapter.matrix] =
          merged_matrix(adapter, weight_named(adapter.matrix).to_host(), tensors);
    }
    return model_of(with_weights(model_, tensors));
  }

  void save_checkpoint(const std::string& path, std::map<std::string, std::string> notes) const {
    Checkpoint noted = checkpoint();
    noted.identity.merge(notes);
    if (replicas_) return replicas_->save(path, noted, layout_);
    write_checkpoint(path, noted);
  }

  void load_checkpoint(const std::string& path) {
    require_idle();
    const Checkpoint loaded = replicas_ ? replicas_->load(path, checkpoint(), layout_)
                                        : read_checkpoint(path, checkpoint());
    for (auto& [name, tensor] : state_) copy_elements(loaded.tensors.at(name), tensor);
    progress_ = loaded.progress;
  }

 private:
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
    Checkpoint checkpoint{state_, progress_, model_identity(model_, state_)};
    checkpoint.identity["optimizer"] = rule_.name;
    checkpoint.identity["accumulate"] = std::to_string(options_.accumulate);
    return checkpoint;
  }

  void join_replicas() {
    replicas_ = std::make_unique<Replicas>(model_, options_);
    if (options_.threads == 0) options_.threads = replicas_->own_cores();
    TensorMap stored;
    for (const ValueId value : stored_values(model_)) {
      stored[model_.values[value].name] = *stored_tensor(model_, value);
    }
    model_ = with_weights(model_, replicas_->from_first_rank("first weights", stored));
  }

  // If the work throws on one rank, this throws on all.
  template <class Work>
  void together(const std::string& what, const Work& work) {
    before_meeting(is_distributed(), work);
    if (replicas_) Job::get().meet(replicas_->call(what));
  }

  // Also settles all that depends only on the model's structure, and gives the state its values.
  Graph first_step_graph() {
    const Objective objective(model_, options_);
    const Model ports = model_of(Graph(objective.graph));
    feed_checker_.emplace(ports.inputs(), false);
    check_targets_ = target_check(objective.graph, options_.loss);
    outputs_ = ports.outputs();
    loss_name_ = objective.loss;
    adapters_ = objective.adapters;

    if (replicas_) exchange_ = replicas_->new_exchange();
    StepGraph step(objective, rule_, options_, exchange_.get());
    trained_ = step.trained;
    statistics_ = step.statistics;
    layout_ = step.state;
    changing_ = step.changing;
    for (const std::string& name : changing_) {
      const Tensor& initial = *stored_tensor(objective.graph, objective.graph.find(name));
      state_[name] = initial.astype(widened(initial.dtype())).clone();
    }
    for (const std::string& name : layout_.names) {
      const Fact& fact = step.graph.fact(step.graph.find(name));
      if (!state_.contains(name)) state_[name] = Tensor(fact.dtype, to_shape(*fact.shape));
    }
    return std::move(step.graph);
  }

  std::unique_ptr<StatefulProgram> compile_step(Graph graph) const {
    return std::make_unique<StatefulProgram>(std::move(graph), session_options(options_),
                                             feed_checker_->inputs(), controls_.added_to(state_),
                                             layout_.names);
  }

  // Frozen weights are constants of the compiled graphs.
  void replace_frozen_weights(TensorMap frozen) {
    Graph model;
    std::unique_ptr<distributed::Exchange> exchange;
    std::unique_ptr<StatefulProgram> program;
    together("compilation", [&] {
      const Working working(*this);
      for (auto& [name, tensor] : frozen) tensor = tensor.clone();
      model = with_weights(model_, frozen);
      if (replicas_) exchange = replicas_->new_exchange();
      StepGraph step(Objective(model, options_), rule_, options_, exchange.get());
      require(step.state == layout_, "these frozen weights would change which weights are trained");
      program = compile_step(std::move(step.graph));
    });
    step_ = std::move(program);
    exchange_ = std::move(exchange);
    evaluation_.reset();
    // The model's own tensors were not made under the budget, so freeing them would not tell it.
    for (const auto& [name, tensor] : frozen) {
      if (budget_) budget_->refund(weight_named(name));
    }
    model_ = std::move(model);
  }

  // On the host, and with memory of its own.
  Tensor copy_of(const std::string& name) const {
    const Tensor& tensor = state_.at(name);
    return tensor.is_cuda() ? tensor.to_host() : tensor.clone();
  }

  const Tensor& weight_named(const std::string& name) const {
    if (std::ranges::count(changing_, name) > 0) return state_.at(name);
    const ValueId value = model_.find(name);
    const Tensor* stored = stored_tensor(model_, value);
    require(stored && model_.values[value].name == name, "'{}' is not a weight", name);
    return *stored;
  }

  // Each in the type of the weight that it is to replace.
  TensorMap converted_weights(const NamedTensors& given) const {
    TensorMap tensors;
    for (const auto& [name, tensor] : given) {
      const Tensor& present = weight_named(name);
      const bool convertible = tensor.dtype() == present.dtype() ||
                               (is_float(tensor.dtype()) && is_float(present.dtype()));
      require(tensor.kind() == Kind::Tensor && convertible && tensor.shape() == present.shape(),
              "the weight '{}' must be {}, got {}", name, present, tensor);
      tensors[name] = tensor.to_host().astype(present.dtype());
    }
    return tensors;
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
    exchange_->begin({replicas_->call(call), samples, controls_.updates_now.item<bool>()});
    try {
      return step_->run(feeds);
    } catch (const std::exception& error) {
      exchange_->abandon(error.what());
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
      if (exchange_ && exchange_->diverged_rank()) {
        culprit += message(" of rank {}", *exchange_->diverged_rank());
      }
    } else if (at <= trained_.size()) {
      culprit = message("the gradient of '{}'", trained_[at - 1]);
    } else if (at < norms.size()) {
      culprit = message("the running statistic '{}'", statistics_[at - 1 - trained_.size()]);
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
  /// As it will be saved, but that its changing weights are not kept up to date.
  Graph model_;

  std::optional<FeedChecker> feed_checker_;
  FeedCheck check_targets_;
  std::vector<Port> outputs_;
  std::string loss_name_;
  std::vector<Adapter> adapters_;
  /// See StepGraph.
  Strings trained_, statistics_, changing_;
  StateLayout layout_;

  /// The changing weights and the optimiser's state. The programs share these tensors' memory.
  TensorMap state_;
  Controls controls_;
  Progress progress_;
  /// Both are null unless training is distributed.
  std::unique_ptr<Replicas> replicas_;
  std::unique_ptr<distributed::Exchange> exchange_;
  std::unique_ptr<StatefulProgram> step_, evaluation_;
  std::recursive_mutex own_mutex_;
  /// Distributed Trainers share one, as they share the job's communicator.
  std::recursive_mutex& mutex_;
  ForkWatch fork_watch_;
};

Trainer::Trainer(Model model, const TrainerOptions& options)
    : state_(
          with_memory_errors([&] { return std::make_unique<State>(std::move(model), options); })) {}

Trainer::Trainer(const std::string& path, const TrainerOptions& options)
    : Trainer(before_meeting(options.distributed, [&] { return load(path); }), options) {}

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
  const auto ordered = [&] { return state_->feed_checker().by_position(feeds); };
  step_into(before_meeting(state_->is_distributed(), ordered), results, samples);
  return by_name(outputs(), std::move(results));
}

void Trainer::step_into(std::span<const Tensor> feeds, std::span<Tensor> results,
                        std::optional<double> samples) {
  const auto lock = state_->lock();
  state_->step(feeds, results, samples);
}

NamedTensors Trainer::evaluate(const NamedTensors& feeds) const {
  const auto lock = state_->lock();
  std::vector<Tensor> results(outputs().size());
  with_memory_errors([&] { state_->evaluate(state_->feed_checker().by_position(feeds), results); });
  return by_name(outputs(), std::move(results));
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
  return state_->weights();
}

void Trainer::set_weights(const NamedTensors& weights) {
  const auto lock = state_->lock();
  with_memory_errors([&] { state_->set_weights(weights); });
}

Model Trainer::model() const {
  const auto lock = state_->lock();
  return state_->model();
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
