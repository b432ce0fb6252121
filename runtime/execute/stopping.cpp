#include "runtime/execute/stopping.h"

#include <atomic>
#include <ctime>
#include <utility>

#include "plait/op/check.h"

namespace plait {
namespace {

thread_local const RunWatch* current_watch = nullptr;
std::atomic<void (*)()> interrupt_handler = nullptr;

// The coarse clock takes a few nanoseconds to read, which even an empty loop does not notice.
int64_t tenths_of_seconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 10 + now.tv_nsec / 100'000'000;
}

}  // namespace

RunWatch::RunWatch(const RunOptions& options) : options_(options), outer_(current_watch) {
  require(options.timeout.value_or(0) >= 0, "timeout must be 0 or more seconds, got {}",
          options.timeout.value_or(0));
  check();
  current_watch = this;
}

RunWatch::~RunWatch() {
  current_watch = outer_;
}

const RunWatch* RunWatch::current() {
  return current_watch;
}

void RunWatch::check() const {
  if (outer_) outer_->check();
  require(!options_.cancelled || !options_.cancelled(), "the run was cancelled");
  if (!options_.timeout) return;
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - began_;
  require(elapsed.count() < *options_.timeout, "the run passed its deadline, a timeout of {} s",
          *options_.timeout);
}

void set_interrupt_handler(void (*handler)()) {
  interrupt_handler = handler;
}

void allow_stopping() {
  if (current_watch) current_watch->check();
  const auto handler = interrupt_handler.load();
  if (!handler) return;
  thread_local int64_t last_call = 0;
  const int64_t now = tenths_of_seconds();
  if (std::exchange(last_call, now) != now) handler();
}

}  // namespace plait
