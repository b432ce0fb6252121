#include "cli/training_run.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <csignal>
#include <utility>

#include "cli/diagnosis.h"
#include "cli/loss_curve.h"
#include "cli/resuming.h"
#include "ir/convert.h"
#include "plait/atomic_file.h"
#include "plait/op/check.h"

namespace plait::cli {
namespace {

using Clock = std::chrono::steady_clock;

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

// A mean over examples or labels, of which batches may have different numbers.
class MeanLoss {
 public:
  void add(double loss, int64_t count) {
    sum_ += loss * count;
    count_ += count;
  }
  double value() const { return sum_ / std::max<int64_t>(count_, 1); }
  /// The mean over the examples of all ranks.
  double value(const Ranks& ranks) const {
    const double sum = ranks.sum("the sum of losses", sum_);
    return sum / std::max(ranks.sum("the count of examples", count_), 1.0);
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
        owns_checkpoint_(options.resume),
        bar_(trainer.steps(), options.epochs * order.steps_per_epoch(), ranks.reports()) {}

  bool train_epoch() {
    const int64_t epoch = trainer_.steps() / order_.steps_per_epoch();
    const std::vector<Ints> batches = order_.training_batches(epoch);
    MeanLoss mean;
    for (const Ints& batch : std::span(batches).subspan(trainer_.steps() % batches.size())) {
      if (is_interrupted()) return false;
      const double loss = loss_in(step(batch));
      mean.add(loss, data_.weight_of(batch));
      training_.push_back({trainer_.steps(), loss});
      bar_.show(trainer_.steps(), loss);
    }
    const std::string validation = validate();
    bar_.clear();
    ranks_.print(fmt::format("epoch {}/{}  loss {:.6g}{}", epoch + 1, options_.epochs, mean.value(),
                             validation));
    return true;
  }

  void save() {
    if (!std::exchange(owns_checkpoint_, true)) {
      ranks_.together("setting a checkpoint aside", [&] {
        const std::string place = ranks_.reports() ? set_aside(options_.checkpoint) : "";
        if (!place.empty()) ranks_.print(message("an earlier checkpoint is now {}", place));
      });
    }
    trainer_.save_checkpoint(options_.checkpoint, notes_on_run(data_, order_, options_));
    if (!ranks_.reports() || options_.curve.empty() || training_.empty()) return;
    write_atomically(options_.curve, loss_curve(training_, validation_));
  }

  bool has_trained() const { return !training_.empty(); }

 private:
  // A signal to any rank stops them all after the same step.
  bool is_interrupted() const { return ranks_.sum("the check for signals", interrupted) > 0; }

  NamedTensors step(const Ints& batch) {
    const Ints part = order_.own_part(batch);
    try {
      if (!part.empty()) return trainer_.step(data_.batch(part));
      // Many models cannot run on no examples, so this rank takes some that count for nothing.
      return trainer_.step(data_.batch(order_.smallest_part(batch)), 0);
    } catch (const Error& error) {
      const std::string cause = error.what();
      if (!ranks_.reports() || cause.find("is not finite") == std::string::npos) throw;
      fail("{}; {}", cause, blame_rows(trainer_, data_, batch));
    }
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
        if (interrupted) break;
        const double loss = loss_in(trainer_.evaluate(data_.batch(batch)));
        if (std::isnan(loss)) {
          fail("the validation loss is NaN; {}", blame_rows(trainer_, data_, batch));
        }
        mean.add(loss, data_.weight_of(batch));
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
  /// Until then, a file at the checkpoint's path is another run's.
  bool owns_checkpoint_;
  ProgressBar bar_;
  std::vector<LossAtStep> training_, validation_;
};

}  // namespace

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
