// plait bench
#include <fmt/format.h>

#include <algorithm>

#include "cli/feeds.h"
#include "cli/files.h"
#include "cli/profile.h"
#include "cli/text.h"

namespace plait::cli {
namespace {

struct BenchOptions {
  std::string model;
  FeedOptions feeds;
  SessionOptions session;
  Effort effort;
  int top = 15;
  std::string trace;
};

void report_latency(const Model& model, const NamedTensors& feeds, const BenchOptions& options) {
  std::optional<Session> session;
  const double compiling = seconds_of([&] { session.emplace(model, options.session); });
  const auto run = [&] { session->run(feeds); };
  const double first = seconds_of(run);
  const std::vector<double> times = repeat(run, options.effort);
  if (!options.trace.empty()) session->trace(feeds, options.trace);
  fmt::print("Latency over {} runs\n", times.size());
  print_table("<>", {{"median", with_unit(times[times.size() / 2], "s")},
                     {"fastest", with_unit(times.front(), "s")},
                     {"90th percentile", with_unit(times[times.size() * 9 / 10], "s")},
                     {"first run", with_unit(first, "s")},
                     {"compiling", with_unit(compiling, "s")}});
}

// The mean time in a run of one node, or of all the nodes of an op.
struct Cost {
  Strings labels;
  double seconds = 0;
};

std::vector<Cost> by_node(const std::vector<NodeTime>& nodes) {
  std::vector<Cost> costs;
  for (const NodeTime& node : nodes)
    costs.push_back({{node.op, node.result, node.name}, node.seconds});
  return costs;
}

std::vector<Cost> by_op(const std::vector<NodeTime>& nodes) {
  std::map<std::string, std::pair<int, double>> sums;
  for (const NodeTime& node : nodes) {
    auto& [count, seconds] = sums[node.op];
    ++count;
    seconds += node.seconds;
  }
  std::vector<Cost> ops;
  for (const auto& [op, sum] : sums) {
    ops.push_back({{op, fmt::format("x{}", sum.first)}, sum.second});
  }
  return ops;
}

void report_costs(std::string_view title, std::vector<Cost> costs, size_t top) {
  double total = 0;
  for (const Cost& cost : costs) total += cost.seconds;
  std::ranges::stable_sort(costs, std::greater(), &Cost::seconds);
  std::vector<Strings> rows;
  for (const Cost& cost : std::span(costs).first(std::min(top, costs.size()))) {
    Strings& row = rows.emplace_back(cost.labels);
    const double share = total > 0 ? 100 * cost.seconds / total : 0;
    row.insert(row.begin(), {with_unit(cost.seconds, "s"), fmt::format("{:.1f}%", share)});
  }
  fmt::print("\n{} ({} of {})\n", title, rows.size(), costs.size());
  print_table(">><<<", rows);
}

void bench(const BenchOptions& options) {
  const Model model = read_model(options.model);
  const NamedTensors feeds = gather_feeds(model, options.feeds);
  protect_inputs({{"--trace", options.trace}});
  report_latency(model, feeds, options);
  if (options.top == 0) return;
  const std::vector<NodeTime> nodes =
      profile(specialize_for(graph_of(model), options.session, feeds), options.session, feeds,
              options.effort);
  report_costs("Time by op", by_op(nodes), options.top);
  report_costs("Time by node", by_node(nodes), options.top);
}

}  // namespace

void add_bench_command(Command& plait) {
  const auto options = std::make_shared<BenchOptions>();
  Command command =
      plait.subcommand("bench", "Measure a model's latency, and its time by node", kFeedHelp + R"(
Time by node comes from further runs, and is of the nodes that are left after fusion.

Examples:
  plait bench model.onnx --size batch=8 --threads 4
  plait bench model.onnx inputs.npz --runs 100 --top 0)");
  command.required("model", options->model, "An ONNX file");
  add_feed_options(command, options->feeds);
  command.option("--seconds", "S", options->effort.seconds, "How long to measure for");
  command.option("--runs", "N", options->effort.runs, "Measure this many runs instead");
  command.option("--top", "N", options->top, "How many of the slowest ops and nodes to list");
  command.option("--trace", "FILE", options->trace, "Write a trace of one run, for Perfetto");
  add_session_options(command, options->session);
  add_reference_flag(command, options->session);
  command.action([options] { bench(*options); });
}

}  // namespace plait::cli
