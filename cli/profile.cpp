#include "cli/profile.h"

#include <algorithm>
#include <chrono>
#include <unordered_map>

#include "ir/op.h"
#include "runtime/execute/program.h"

namespace plait::cli {
namespace {

NodeTime untimed(const StepReport& step) {
  std::string name = step.node.name;
  if (name.empty() && !step.output_names.empty()) name = step.output_names[0];
  const std::string result = step.outputs.empty() ? "" : to_string(*step.outputs[0]);
  return {step.node.op->name(), name, step.node.outputs, result};
}

}  // namespace

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::vector<double> repeat(const std::function<void()>& work, const Effort& effort) {
  constexpr size_t kFewestRuns = 3;
  std::vector<double> times;
  double total = 0;
  const auto needs_more = [&] {
    if (effort.runs > 0) return std::ssize(times) < effort.runs;
    return total < effort.seconds || times.size() < kFewestRuns;
  };
  while (needs_more()) total += times.emplace_back(seconds_of(work));
  std::ranges::sort(times);
  return times;
}

Graph specialize_for(const Graph& graph, const SessionOptions& options, const NamedTensors& feeds) {
  Strings fed;
  for (const auto& [name, tensor] : feeds) fed.push_back(name);
  return specialize(graph, options, fed);
}

std::vector<NodeTime> profile(Graph graph, const SessionOptions& options, const NamedTensors& feeds,
                              const Effort& effort) {
  const Tensor absent;
  std::vector<const Tensor*> inputs;
  for (const Graph::Input& input : graph.inputs) {
    const Tensor* feed = feeds.find(graph.values[input.value].name);
    inputs.push_back(feed ? feed : &absent);
  }
  const size_t output_count = graph.outputs.size();
  const Program program(std::move(graph), options);
  const auto run = [&](const StepObserver* observer) {
    std::vector<Tensor> outputs(output_count);
    program.run(inputs, outputs, observer);
  };
  run(nullptr);

  std::vector<NodeTime> times;
  std::unordered_map<const Node*, size_t> positions;
  const StepObserver observer = [&](const StepReport& step) {
    const auto [position, is_new] = positions.emplace(&step.node, times.size());
    if (is_new) times.push_back(untimed(step));
    times[position->second].seconds += step.seconds;
  };
  const size_t runs = repeat([&] { run(&observer); }, effort).size();
  for (NodeTime& time : times) time.seconds /= static_cast<double>(runs);
  return times;
}

}  // namespace plait::cli
