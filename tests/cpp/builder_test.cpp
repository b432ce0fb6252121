// The C++ API, through its public header alone.
#include <plait/plait.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <thread>

namespace {

using Catch::Matchers::ContainsSubstring;
using plait::DType;
using plait::Tensor;

std::vector<float> floats(const Tensor& tensor) {
  const auto values = tensor.values<float>();
  return {values.begin(), values.end()};
}

plait::Model doubling_model() {
  plait::Builder b;
  b.output("y", b.input("x", DType::Float32, {"n"}) * 2);
  return b.build();
}

}  // namespace

TEST_CASE("many named tensors keep their order, and are found and replaced", "[tensor]") {
  plait::NamedTensors tensors;
  for (int64_t i = 0; i < 200; ++i) tensors.set(std::to_string(i % 100), plait::Tensor::scalar(i));
  const plait::NamedTensors copy = tensors;
  REQUIRE(copy.size() == 100);
  int64_t position = 0;
  for (const auto& [name, tensor] : copy) {
    CHECK(name == std::to_string(position));
    CHECK(copy[name].item<int64_t>() == 100 + position++);
  }
  CHECK(copy.find("100") == nullptr);
}

TEST_CASE("a called subgraph updates a row of a table", "[builder]") {
  plait::Builder b;
  auto row = b.input("row", plait::DType::Float32, {1, 7});
  auto at = b.input("at", plait::DType::Int64, {1});

  auto twice = b.subgraph("twice");
  twice.output("y", twice.scale(twice.input("x", plait::DType::Float32, {1, 7}), 2.0));

  auto table = b.init({5, 7}, plait::DType::Float32);
  table = b.dynamic_update(table, at, b.call(twice, {row})[0], {.axes = {0}, .no_overlap = false});
  b.output("table", table);

  const Tensor row_tensor({1, 7}, {1.F, 2.F, 3.F, 4.F, 5.F, 6.F, 7.F});
  const Tensor at_tensor({1}, {int64_t{3}});
  plait::Session session(b.build(), {.threads = 2});
  auto results = session.run({{"row", row_tensor}, {"at", at_tensor}});

  std::vector<float> expected(5 * 7);
  for (int i = 0; i < 7; ++i) expected[3 * 7 + i] = 2.F * static_cast<float>(i + 1);
  CHECK(results["table"].shape() == plait::Shape{5, 7});
  CHECK(floats(results["table"]) == expected);
  CHECK_THROWS_AS(session.run({{"row", row_tensor}, {"at", Tensor({1}, {int64_t{5}})}}),
                  plait::Error);
}

TEST_CASE("a value's shape is known as soon as it exists", "[builder]") {
  plait::Builder b;
  const auto x = b.input("x", DType::Float32, {"batch", 4});
  const auto y = b.relu(b.matmul(x, b.weight("w", Tensor(DType::Float32, {4, 6}))));
  CHECK(plait::to_string(y.type()) == "float32[batch, 6]");
  CHECK((b.reshape(y, {-1}).dim(0) == x.dim(0) * 6));
}

TEST_CASE("a mistake is reported by its call, which adds nothing", "[builder]") {
  plait::Builder b;
  const auto x = b.input("x", DType::Float32, {2, 3});
  b.output("y", -x);
  const std::string before = b.build().to_text();
  CHECK_THROWS_WITH(b.matmul(x, x), ContainsSubstring("MatMul"));
  CHECK_THROWS_WITH(b.op("NoSuchOp", {x}), ContainsSubstring("NoSuchOp"));
  CHECK_THROWS_AS(b.input("x", DType::Float32, {1}), plait::Error);
  CHECK_THROWS_AS(plait::Builder().relu(x), plait::Error);
  CHECK(b.build().to_text() == before);
}

TEST_CASE("nested sub-builders capture outer values", "[builder]") {
  plait::Builder b;
  const auto x = b.input("x", DType::Float32, {2});
  auto outer = b.subgraph();
  const auto a = outer.input("a", DType::Float32, {2});
  auto inner = outer.subgraph();
  inner.output("y", inner.input("c", DType::Float32, {2}) * a + x);
  outer.output("y", outer.call(inner, {a + 1})[0]);
  b.output("y", b.call(outer, {x * 10})[0]);

  const auto results = plait::Session(b.build()).run({{"x", Tensor({2}, {1.F, 2.F})}});
  CHECK(floats(results["y"]) == std::vector{111.F, 422.F});
}

TEST_CASE("an output is written into the caller's buffer", "[session]") {
  const plait::Session session(doubling_model());
  std::vector<float> input{1, 2, 3};
  std::vector<float> output(3);
  const plait::NamedTensors feeds{{"x", Tensor::borrow(DType::Float32, {3}, input.data())}};
  session.run(feeds, {{"y", Tensor::borrow(DType::Float32, {3}, output.data())}});
  CHECK(output == std::vector{2.F, 4.F, 6.F});
  CHECK(input == std::vector{1.F, 2.F, 3.F});
  CHECK_THROWS_WITH(session.run(feeds, {{"y", Tensor(DType::Float32, {2})}}),
                    ContainsSubstring("'y'"));
}

TEST_CASE("threads share a session, each with its own shapes", "[session]") {
  const plait::Session session(doubling_model());
  constexpr int kThreads = 4;
  std::vector<int> mistakes(kThreads);
  std::vector<std::jthread> threads;
  for (int t = 0; t < kThreads; ++t) {
    threads.emplace_back([&, t] {
      for (int run = 0; run < 200; ++run) {
        const int size = 1 + (run + t) % 9;
        const auto number = static_cast<float>(t);
        const auto results = session.run({{"x", Tensor({size}, std::vector(size, number))}});
        mistakes[t] += floats(results["y"]) != std::vector(size, 2 * number);
      }
    });
  }
  threads.clear();
  CHECK(mistakes == std::vector<int>(kThreads));
}
