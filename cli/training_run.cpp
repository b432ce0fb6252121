#include "cli/training_run.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <csignal>
#include <numeric>
#include <random>

#include "cli/loss_curve.h"
#include "ir/convert.h"
#include "plait/atomic_file.h"
#include "plait/op/check.h"

namespace plait::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kDefaultBatchSize = 32;

volatile std::sig_atomic_t interrupted = 0;

// The first signal asks for a stop after the present step, and a second one stops at once.
void catch_interruptions() {
  struct sigaction action = {};
  action.sa_handler = [](int) { interrupted = 1; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

// One line on a terminal, which is redrawn; nothing in a log.
class ProgressBar {
 public:
  ProgressBar(int64_t first_step, int64_t steps, bool is_shown)
      : on_terminal_(is_shown && isatty(STDERR_FILENO)), first_step_(first_step), steps_(steps) {}
  ~ProgressBar() { clear(); }

  void show(int64_t step, double loss) {
    constexpr int kWidth = 30;
    const Clock::time_point now = Clock::now();
    if (!on_terminal_ || now - shown_ < std::chrono::milliseconds(100)) return;
    shown_ = now;
    const double elapsed = std::chrono::duration<double>(now - start_).count();
    const auto left = static_cast<int64_t>(elapsed / (step - first_step_) * (steps_ - step));
    fmt::print(stderr, "\r[{:<{}}] {}/{}  loss {:.4g}  {}:{:02} left\x1b[K",
               std::string(kWidth * step / steps_, '#'), kWidth, step, steps_, loss, left / 60,
               left % 60);
  }

  void clear() const {
    if (on_terminal_) std::fputs("\r\x1b[K", stderr);
  }

 private:
  bool on_terminal_;
  int64_t first_step_, steps_;
  Clock::time_point start_ = Clock::now(), shown_;
};

// A mean over examples, of which batches may have different numbers.
class MeanLoss {
 public:
  void add(double loss, const Ints& batch) {
    sum_ += loss * std::ssize(batch);
    count_ += std::ssize(batch);
  }
  double value() const { return sum_ / count_; }
  /// The mean over the examples of all ranks.
  double value(const Ranks& ranks) const {
    const double sum = ranks.sum("the sum of losses", sum_);
    return sum / ranks.sum("the count of examples", count_);
  }

 private:
  double sum_ = 0;
  int64_t count_ = 0;
};

class Run {
 public:
  Run(Trainer& trainer, const Dataset& data, const BatchOrder& order, const EpochOptions& options,
      const Ranks& ranks)
      : trainer_(trainer),
        data_(data),
        order_(order),
        options_(options),
        ranks_(ranks),
        bar_(trainer.steps(), options.epochs * order.steps_per_epoch(), ranks.reports()) {}

  bool train_epoch() {
    const int64_t epoch = trainer_.steps() / order_.steps_per_epoch();
    const std::vector<Ints> batches = order_.training_batches(epoch);
    MeanLoss mean;
    for (const Ints& batch : std::span(batches).subspan(trainer_.steps() % batches.size())) {
      if (is_interrupted()) return false;
      const double loss = loss_in(step(batch));
      mean.add(loss, batch);
      training_.push_back({trainer_.steps(), loss});
      bar_.show(trainer_.steps(), loss);
    }
    const std::string validation = validate();
    bar_.clear();
    ranks_.print(fmt::format("epoch {}/{}  loss {:.6g}{}", epoch + 1, options_.epochs, mean.value(),
                             validation));
    return true;
  }

  void save() const {
    trainer_.save_checkpoint(options_.checkpoint);
    if (!ranks_.reports() || options_.curve.empty() || training_.empty()) return;
    write_atomically(options_.curve, loss_curve(training_, validation_));
  }

  bool has_trained() const { return !training_.empty(); }

 private:
  // A signal to any rank stops them all after the same step.
  bool is_interrupted() const { return ranks_.sum("the check for signals", interrupted) > 0; }

  NamedTensors step(const Ints& batch) {
    const Ints part = order_.own_part(batch);
    if (!part.empty()) return trainer_.step(data_.batch(part));
    // Many models cannot run on no examples, so this rank takes some that count for nothing.
    return trainer_.step(data_.batch(order_.smallest_part(batch)), 0);
  }

  double loss_in(const NamedTensors& outputs) const {
    return to_floats(outputs[trainer_.loss_name()]).at(0);
  }

  // Returns what the epoch's line says of it.
  std::string validate() {
    if (!order_.validates()) return {};
    MeanLoss mean;
    ranks_.together("validation", [&] {
      for (const Ints& batch : order_.validation_batches()) {
        if (!interrupted) mean.add(loss_in(trainer_.evaluate(data_.batch(batch))), batch);
      }
    });
    if (is_interrupted()) return {};
    const double loss = mean.value(ranks_);
    validation_.push_back({trainer_.steps(), loss});
    return fmt::format("  validation loss {:.6g}", loss);
  }

  Trainer& trainer_;
  const Dataset& data_;
  const BatchOrder& order_;
  const EpochOptions& options_;
  const Ranks& ranks_;
  ProgressBar bar_;
  std::vector<LossAtStep> training_, validation_;
};

}  // namespace

BatchOrder::BatchOrder(const Dataset& data, const EpochOptions& options, const Ranks& ranks)
    : options_(options),
      ranks_(ranks),
      batch_size_(options.batch_size),
      unit_(std::max<int64_t>(1, data.fixed_batch_size())),
      training_(data.size()) {
  const bool is_fixed = data.fixed_batch_size() > 0;
  if (batch_size_ == 0) batch_size_ = is_fixed ? unit_ * ranks.size() : kDefaultBatchSize;
  require(!is_fixed || (batch_size_ % unit_ == 0 && batch_size_ <= unit_ * ranks.size()),
          "the model takes only batches of {}{}, not {}", unit_,
          ranks.size() > 1 ? message(" on each of up to {} ranks", ranks.size()) : "", batch_size_);
  require(options.validation < 1, "--validation is a share below 1, got {}", options.validation);

  std::iota(training_.begin(), training_.end(), 0);
  if (options.validation > 0) {
    const auto held_out = std::max<int64_t>(1, std::llround(options.validation * data.size()));
    training_ = shuffled(std::move(training_), 0);
    validation_.assign(training_.end() - held_out, training_.end());
    training_.resize(training_.size() - held_out);
    require(usable(validation_) > 0, "the {} examples for validation do not fill a batch of {}",
            held_out, unit_);
  }
  require(steps_per_epoch() > 0, "the {} examples for training do not fill a batch of {}",
          training_.size(), unit_);
}

std::vector<Ints> BatchOrder::training_batches(int64_t epoch) const {
  return in_batches(shuffled(training_, epoch + 1), batch_size_);
}

Ints BatchOrder::own_part(const Ints& batch) const {
  const int64_t units = std::ssize(batch) / unit_;
  const auto start = [&](int rank) { return batch.begin() + units * rank / ranks_.size() * unit_; };
  return {start(ranks_.rank()), start(ranks_.rank() + 1)};
}

std::vector<Ints> BatchOrder::validation_batches() const {
  const int64_t units_per_rank = (batch_size_ / unit_ + ranks_.size() - 1) / ranks_.size();
  const std::vector<Ints> all = in_batches(validation_, units_per_rank * unit_);
  std::vector<Ints> own;
  for (size_t i = ranks_.rank(); i < all.size(); i += ranks_.size()) own.push_back(all[i]);
  return own;
}

std::vector<Ints> BatchOrder::in_batches(const Ints& examples, int64_t size) const {
  std::vector<Ints> batches;
  for (int64_t begin = 0; begin < usable(examples); begin += size) {
    const int64_t end = std::min(begin + size, usable(examples));
    batches.emplace_back(examples.begin() + begin, examples.begin() + end);
  }
  return batches;
}

Ints BatchOrder::shuffled(Ints examples, int64_t round) const {
  std::seed_seq seeds{int64_t{options_.seed}, round};
  if (options_.shuffle) std::ranges::shuffle(examples, std::mt19937_64(seeds));
  return examples;
}

bool run_training(Trainer& trainer, const Dataset& data, const BatchOrder& order,
                  const EpochOptions& options, const Ranks& ranks) {
  catch_interruptions();
  Run run(trainer, data, order, options, ranks);
  while (trainer.steps() < options.epochs * order.steps_per_epoch()) {
    bool finished = false;
    try {
      finished = run.train_epoch();
    } catch (const Error&) {
      if (run.has_trained()) run.save();
      throw;
    }
    run.save();
    if (!finished) return false;
  }
  return true;
}

}  // namespace plait::cli
