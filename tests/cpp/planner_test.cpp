#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <random>
#include <set>

#include "plait/builder.h"
#include "runtime/execute/program.h"
#include "runtime/plan/arena_layout.h"

using namespace plait;

namespace {

// Runs a model of one output, and returns it with the buffers that its steps wrote to.
std::pair<Tensor, std::set<const void*>> observe(const Model& model,
                                                 const std::vector<const Tensor*>& inputs,
                                                 bool optimize = true,
                                                 const Strings& donated = {}) {
  std::set<const void*> buffers;
  const StepObserver observer = [&](const StepReport& step) {
    buffers.insert(step.outputs[0]->raw());
  };
  Tensor result;
  Program(graph_of(model), {.optimize = optimize}, donated).run(inputs, {&result, 1}, &observer);
  return {result, buffers};
}

}  // namespace

TEST_CASE("A chain of updates writes to one buffer, which is the result", "[planner]") {
  Builder b;
  Value table = b.input("table", DType::Float32, {"rows", 100});
  const Value patch = b.input("patch", DType::Float32, {1, 100});
  for (int row = 0; row < 50; ++row) table = b.dynamic_update(table, {row % 25}, patch);
  b.output("y", table);

  const Tensor zeros(DType::Float32, {30, 100}), ones({1, 100}, std::vector<float>(100, 1));
  const auto [result, buffers] = observe(b.build(), {&zeros, &ones}, GENERATE(true, false));
  CHECK(buffers == std::set{result.raw()});
  CHECK(result.data<float>()[2499] == 1);
  CHECK(result.data<float>()[2500] == 0);
  CHECK(zeros.data<float>()[0] == 0);
}

TEST_CASE("A value that is read later is not updated in place", "[planner]") {
  Builder b;
  const Value before = b.exp(b.input("x", DType::Float32, {100}));
  const Value view = b.reshape(before, {10, 10});
  const Value after = b.dynamic_zero(before, {0}, {.sizes = {100}});
  b.output("y", b.reshape(after, {10, 10}) + view);

  const Tensor zeros(DType::Float32, {100});
  CHECK(observe(b.build(), {&zeros}, GENERATE(true, false)).first.data<float>()[7] == 1);
}

TEST_CASE("Only a donated input is overwritten", "[planner]") {
  Builder b;
  b.output("y", b.input("w", DType::Float32, {100}) + 1);
  const Tensor weight(DType::Float32, {100});
  CHECK(observe(b.build(), {&weight}).first.raw() != weight.raw());
  CHECK(weight.data<float>()[0] == 0);
  CHECK(observe(b.build(), {&weight}, true, {"w"}).first.raw() == weight.raw());
  CHECK(weight.data<float>()[0] == 1);
}

TEST_CASE("Buffers that are needed together do not overlap, and others share", "[planner]") {
  std::mt19937 random(1);
  std::vector<size_t> offsets(300);
  std::vector<ArenaRequest> requests;
  size_t total = 0;
  for (int i = 0; i < std::ssize(offsets); ++i) {
    requests.push_back(
        {1 + random() % 5000, i / 2, i / 2 + static_cast<int>(random() % 9), &offsets[i]});
    total += requests.back().bytes;
  }
  const size_t arena = lay_out_arena(requests);
  int faults = 0;
  for (const ArenaRequest& a : requests) {
    faults += *a.offset + a.bytes > arena || *a.offset % 64 != 0;
    for (const ArenaRequest& b : requests) {
      const bool together = &a != &b && a.first <= b.last && b.first <= a.last;
      faults += together && *a.offset < *b.offset + b.bytes && *b.offset < *a.offset + a.bytes;
    }
  }
  CHECK(faults == 0);
  CHECK(arena < total / 8);
}

TEST_CASE("A value that a body has passed on is not updated in place", "[planner]") {
  Builder b;
  const Value kept = b.exp(b.input("x", DType::Float32, {100}));
  Builder same = b.subgraph();
  same.output("y", same.input("x", DType::Float32, {100}));
  b.output("passed_on", b.call(same, {kept}));
  b.output("updated", kept + 1);

  const NamedTensors results =
      Session(b.build(), {.optimize = false}).run({{"x", Tensor(DType::Float32, {100})}});
  CHECK(results["passed_on"].data<float>()[0] == 1);
  CHECK(results["updated"].data<float>()[0] == 2);
}
