// Ending a run early: by its own options, or by a signal to the program.
#pragma once

#include <chrono>

#include "plait/session.h"

namespace plait {

/// While it lives, the options apply to all that this thread runs, bodies included.
class RunWatch {
 public:
  explicit RunWatch(const RunOptions& options);
  ~RunWatch();
  RunWatch(const RunWatch&) = delete;
  RunWatch& operator=(const RunWatch&) = delete;

  /// Null if nothing can stop this thread's run.
  static const RunWatch* current();
  /// Throws if the run is to end.
  void check() const;

 private:
  const RunOptions& options_;
  const RunWatch* outer_;
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
};

/// The handler may throw. It is how Python gets to act on Ctrl-C.
void set_interrupt_handler(void (*handler)());
/// Called before each run of a body, since only loops can go on for ever. It checks the RunWatch,
/// and a few times a second calls the interrupt handler.
void allow_stopping();

}  // namespace plait
