// A run's steps in the Trace Event Format, which Perfetto and chrome://tracing open.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "runtime/execute/program.h"

namespace plait {

class Trace {
 public:
  /// Call it as the step ends.
  void add(const StepReport& step);
  /// Writes atomically.
  void save(const std::string& path) const;

 private:
  struct Event {
    std::string op, node;
    std::vector<std::string> inputs, outputs;
    double end, seconds;
  };

  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::vector<Event> events_;
};

}  // namespace plait
