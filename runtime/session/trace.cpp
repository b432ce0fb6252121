#include "runtime/session/trace.h"

#include <nlohmann/json.hpp>

#include "ir/op.h"
#include "plait/atomic_file.h"

namespace plait {

void Trace::add(const StepReport& step) {
  const std::chrono::duration<double> end = std::chrono::steady_clock::now() - start_;
  Event event{step.node.op->name(), step.node.name, {}, {}, end.count(), step.seconds};
  for (const Tensor* input : step.inputs) event.inputs.push_back(input ? to_string(*input) : "");
  for (const Tensor* output : step.outputs) event.outputs.push_back(to_string(*output));
  events_.push_back(std::move(event));
}

void Trace::save(const std::string& path) const {
  using Json = nlohmann::json;
  constexpr double kMicroseconds = 1e6;
  Json events = Json::array();
  for (const Event& event : events_) {
    const Json details{{"node", event.node}, {"inputs", event.inputs}, {"outputs", event.outputs}};
    events.push_back({{"name", event.op},
                      {"ph", "X"},  // a complete event: one with a duration
                      {"ts", (event.end - event.seconds) * kMicroseconds},
                      {"dur", event.seconds * kMicroseconds},
                      {"pid", 1},
                      {"tid", 1},
                      {"args", details}});
  }
  // A node's name need not be valid UTF-8.
  const std::string text =
      Json{{"traceEvents", events}}.dump(-1, ' ', false, Json::error_handler_t::replace);
  write_atomically(path, text);
}

}  // namespace plait
