// The graphs that PopART programs build around dynamic updates, through the C++ Builder.
#include <plait/plait.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <numeric>

namespace {

using plait::DType;
using plait::Shape;
using plait::Tensor;
using plait::Value;
using Floats = std::vector<float>;

Floats floats(const Tensor& tensor) {
  const auto values = tensor.values<float>();
  return {values.begin(), values.end()};
}

Tensor counting(const Shape& shape, float first) {
  Floats values(Tensor(DType::Float32, shape).size());
  std::iota(values.begin(), values.end(), first);
  return {shape, values};
}

// A table, and the feeds that its updates need: each offset arrives at run time, as uint32.
struct Table {
  explicit Table(const Shape& shape) : value(b.init(shape, DType::Float32)) {}

  void update(const std::vector<uint32_t>& offsets, const Value& patch,
              const plait::DynamicUpdateOptions& options) {
    const std::string name = "offsets" + std::to_string(updates++);
    feeds.set(name, Tensor({std::ssize(offsets)}, offsets));
    value = b.dynamic_update(value, b.input(name, DType::UInt32, {std::ssize(offsets)}), patch,
                             options);
  }

  /// The table, and the gradients of its sum with respect to the weights.
  plait::NamedTensors run() {
    b.output("table", value);
    return plait::Session(plait::grad(b.build(), "table")).run(feeds);
  }

  plait::Builder b;
  Value value;
  plait::NamedTensors feeds;
  int updates = 0;
};

}  // namespace

TEST_CASE("updates side by side join their patches, and each has a gradient", "[dynamic]") {
  Table table({2, 6});
  for (const uint32_t i : {0, 1, 2}) {
    const Value patch = table.b.weight(std::to_string(i), counting({2, 2}, 10.F * i));
    table.update({2 * i}, patch, {.axes = {1}, .sizes = plait::Ints{2}, .no_overlap = true});
    CHECK(plait::to_string(table.value.type()) == "float32[2, 6]");
  }
  auto results = table.run();
  CHECK(floats(results["table"]) == Floats{0, 1, 10, 11, 20, 21, 2, 3, 12, 13, 22, 23});
  for (const std::string name : {"0", "1", "2"}) {
    CHECK(floats(results["Gradient___" + name]) == Floats(4, 1));
  }
}

TEST_CASE("a patch may lack a leading axis of size 1", "[dynamic]") {
  Table table({3, 2});
  table.update({2}, table.b.weight("row", counting({2}, 5)),
               {.axes = {0}, .sizes = plait::Ints{1}});
  auto results = table.run();
  CHECK(floats(results["table"]) == Floats{0, 0, 0, 0, 5, 6});
  CHECK(results["Gradient___row"].shape() == Shape{2});
}

TEST_CASE("a window may be offset along several axes", "[dynamic]") {
  Table table({2, 2, 3});
  table.update({1, 0, 1}, table.b.weight("block", counting({1, 2, 2}, 1)), {.axes = {0, 1, 2}});
  CHECK(floats(table.run()["table"]) == Floats{0, 0, 0, 0, 0, 0, 0, 1, 2, 0, 3, 4});
}

TEST_CASE("an overwritten element keeps its gradient only under no_overlap", "[dynamic]") {
  const bool no_overlap = GENERATE(false, true);
  Table table({6});
  const Value early = table.b.weight("early", counting({3}, 1));
  const Value late = table.b.scale(table.b.weight("late", counting({3}, 4)), 2);
  table.update({0}, early, {.no_overlap = no_overlap});
  table.update({2}, late, {.no_overlap = no_overlap});
  auto results = table.run();
  CHECK(floats(results["table"]) == Floats{1, 2, 8, 10, 12, 0});
  CHECK(floats(results["Gradient___early"]) == Floats{1, 1, no_overlap ? 1.F : 0.F});
  CHECK(floats(results["Gradient___late"]) == Floats{2, 2, 2});
}

TEST_CASE("shapes are inferred through an update inside a call", "[dynamic]") {
  plait::Builder b;
  auto attend = b.subgraph("attend");
  const Value scores = attend.input("scores", DType::Float32, {2, 1, 9});
  const Value position = attend.input("position", DType::Int32, {1});
  const Value mask = attend.dynamic_update(attend.init({1, 1, 9}) - 1e4, position,
                                           attend.init({1, 1, 3}), {.axes = {2}});
  const Value weights = attend.softmax(scores + mask);
  attend.output("weights", attend.transpose(weights, {{0, 2, 1}}));
  attend.output("next", attend.argmax(weights, {.axis = 2}));

  const auto results = b.call(attend, {b.input("scores", DType::Float32, {2, 1, 9}),
                                       b.input("position", DType::Int32, {1})});
  CHECK(plait::to_string(results[0].type()) == "float32[2, 9, 1]");
  CHECK(plait::to_string(results[1].type()) == "int64[2, 1, 1]");
}
