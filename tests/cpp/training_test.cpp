#include <plait/plait.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "builder/scope.h"
#include "plait/op/grad_context.h"

namespace plait {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;

// sum(tanh(square(x * w))), where the square's gradient is `slope` times its input.
Model with_square(Op& square, double slope) {
  square = Op("Square<float>(x) -> y");
  square.decompose([](Builder& b, const OpCall& c) { return b.mul(c.input(0), c.input(0)); });
  square.gradient(
      [slope](Builder&, GradContext& g) { g.set(0, g.output_grad() * g.input(0) * slope); });
  Builder b;
  const Value x = b.input("x", DType::Float32, {"n", 2});
  const Value w = b.weight("w", Tensor({2}, {0.5F, -0.25F}));
  b.output("loss", b.reduce_sum(b.tanh(Scope::of(b).add(square, {x * w}, {}, {.name = "sq"}))));
  return b.build();
}

TEST_CASE("check_gradients catches a wrong rule, and names its node", "[training]") {
  const NamedTensors feeds = {{"x", Tensor({2, 2}, {1.F, 2.F, -1.5F, 0.5F})}};
  Op square;
  CHECK(check_gradients(with_square(square, 2), feeds, "loss").passed());
  CHECK_THROWS_WITH(check_gradients(with_square(square, 2.001), feeds, "loss"),
                    ContainsSubstring("at fault: node 'sq' (Square)"));
}

TEST_CASE("a Trainer fits a line", "[training]") {
  Builder b;
  const Value x = b.input("x", DType::Float32, {"n"});
  b.output("y", x * b.weight("slope", Tensor({1}, {0.F})) + b.weight("offset", Tensor({1}, {0.F})));
  Trainer trainer(b.build(), {.loss = MeanSquaredError{"y", "wanted"}, .optimizer = SGD{0.25}});
  const NamedTensors feeds = {{"x", Tensor({3}, {-1.F, 0.F, 1.F})},
                              {"wanted", Tensor({3}, {-1.F, 1.F, 3.F})}};
  CHECK_THAT(trainer.step(feeds)["loss"].item<float>(), WithinAbs(11.0 / 3, 1e-6));
  while (trainer.steps() < 50) trainer.step(feeds);
  CHECK_THAT(trainer.weights()["slope"].item<float>(), WithinAbs(2, 1e-5));
  CHECK_THAT(trainer.weights()["offset"].item<float>(), WithinAbs(1, 1e-5));
}

}  // namespace
}  // namespace plait
