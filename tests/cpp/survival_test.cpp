#include <unistd.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <climits>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <thread>

#include "base/system_memory.h"
#include "ir/convert.h"
#include "plait/plait.h"

namespace plait {
namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;

Tensor waves(const Shape& shape) {
  Tensor tensor(DType::Float32, shape);
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.data<float>()[i] = std::sin(0.7F * i);
  return tensor;
}

// Has what runs share: packed weights, a body, sizes that depend on data, a late decomposition.
Model model_of_many_parts() {
  Builder b;
  const Value x = b.input("x", DType::Float32, {1, 8, "height", "width"});
  const Value features = b.relu(b.conv(x, b.weight("filters", waves({16, 8, 3, 3}))));
  const Value rows = b.reshape(features, Ints{-1, 16});

  Builder body = b.subgraph();
  body.input("i", DType::Int64, {});
  body.output("go", body.input("condition", DType::Bool, {}));
  const Value state = body.input("state", DType::Float32, {"rows", 16});
  body.output("next", body.softmax(body.matmul(state, b.weight("w", waves({16, 16})))));
  b.output("looped", b.loop(body, 2, true, {rows})[0]);
  b.output("places", b.non_zero(features));
  b.output("norms", b.reduce_l2(features, b.input("axes", DType::Int64, {1})));
  return b.build();
}

bool same(const NamedTensors& a, const NamedTensors& b) {
  return std::ranges::all_of(
      a, [&](const auto& each) { return identical(each.second, b[each.first]); });
}

}  // namespace

TEST_CASE("eight threads on one session give a single thread's answers", "[threads]") {
  constexpr int kThreads = 8, kShapes = 40;
  for (const SessionOptions& options : {SessionOptions{.threads = 1},
                                        {.threads = 2, .memory_limit = 1 << 30},
                                        {.threads = 1, .optimize = false}}) {
    const Session alone(model_of_many_parts(), options), shared(model_of_many_parts(), options);
    std::vector<NamedTensors> feeds, expected;
    for (int i = 0; i < kShapes; ++i) {
      feeds.push_back(
          {{"x", waves({1, 8, 3 + i, 3 + i % 7})}, {"axes", Tensor({1}, {int64_t{i % 4}})}});
      expected.push_back(alone.run(feeds.back()));
    }
    std::vector<int> matches(kThreads);
    std::vector<std::jthread> threads;
    for (int t = 0; t < kThreads; ++t) {
      threads.emplace_back([&, t] {
        for (int run = 0; run < kShapes; ++run) {
          const int i = (7 * run + 5 * t) % kShapes;
          matches[t] += same(expected[i], shared.run(feeds[i]));
        }
      });
    }
    threads.clear();
    CHECK(matches == std::vector<int>(kThreads, kShapes));
  }
}

TEST_CASE("a run may be cancelled at any node, and the next is unharmed", "[session]") {
  const Session session(model_of_many_parts());
  const NamedTensors feeds{{"x", waves({1, 8, 5, 5})}, {"axes", Tensor({1}, {int64_t{1}})}};
  int chances = 0;
  const NamedTensors expected =
      session.run(feeds, {}, {.cancelled = [&] { return ++chances < 0; }});
  REQUIRE(chances > 8);
  for (int chance = 0; chance < chances; ++chance) {
    const RunOptions options{.cancelled = [left = chance]() mutable { return left-- == 0; }};
    CHECK_THROWS_WITH(session.run(feeds, {}, options), ContainsSubstring("cancelled"));
    CHECK(same(expected, session.run(feeds)));
  }
}

TEST_CASE("a control group's limit lowers the memory that there is", "[memory]") {
  const fs::path root = fs::temp_directory_path() / ("plait-system-" + std::to_string(getpid()));
  const auto write = [&](const std::string& path, const char* text) {
    fs::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text;
  };
  const auto memory = [&] {
    return std::vector{system_memory(root).total, system_memory(root).available};
  };
  CHECK(memory() == std::vector{UINT64_MAX, UINT64_MAX});
  write("proc/meminfo", "MemTotal:  100 kB\nMemAvailable: 50 kB\nSwapTotal: 0 kB\n");
  CHECK(memory() == std::vector<uint64_t>{102400, 51200});

  write("proc/self/cgroup", "0::/pod/job\n");
  write("sys/fs/cgroup/pod/job/memory.max", "max\n");
  write("sys/fs/cgroup/pod/memory.max", "9000\n");
  write("sys/fs/cgroup/pod/memory.current", "8000\n");
  write("sys/fs/cgroup/pod/memory.stat", "anon 5000\ninactive_file 2000\nactive_file 1000\n");
  CHECK(memory() == std::vector<uint64_t>{9000, 4000});

  // A container sees its own group at the top, under whatever name the host has for it.
  write("proc/self/cgroup", "4:memory:/docker/1\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", "1000\n");
  CHECK(memory() == std::vector<uint64_t>{7000, 6000});
  fs::remove_all(root);
}

TEST_CASE("a control group's quota lowers the cores that there are", "[threads]") {
  const fs::path root = fs::temp_directory_path() / ("plait-quota-" + std::to_string(getpid()));
  const auto write = [&](const std::string& path, const char* text) {
    fs::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text;
  };
  CHECK(cpu_quota(root) == INT_MAX);

  write("proc/self/cgroup", "0::/pod/job\n");
  write("sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
  CHECK(cpu_quota(root) == INT_MAX);
  write("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  CHECK(cpu_quota(root) == 3);
  write("sys/fs/cgroup/pod/job/cpu.max", "10000 50000\n");
  CHECK(cpu_quota(root) == 1);

  // In version 1, a container sees its own group at the top.
  write("proc/self/cgroup", "3:cpuset:/other\n2:cpu,cpuacct:/docker/1\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  CHECK(cpu_quota(root) == INT_MAX);
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "400000\n");
  CHECK(cpu_quota(root) == 4);
  fs::remove_all(root);
}

}  // namespace plait
