// A range-for destroys every temporary but the last before its first round.
#include <plait/plait.h>

#include <catch2/catch_test_macros.hpp>

namespace {

using plait::DType;
using plait::NamedTensors;
using plait::Tensor;

/// One tensor, "y", of two floats. `watch` expires with its memory.
NamedTensors results(std::weak_ptr<const void>& watch) {
  const auto memory = std::make_shared<std::vector<float>>(std::vector{1.F, 2.F});
  watch = memory;
  return {{"y", Tensor::borrow(DType::Float32, {2}, memory->data(), memory)}};
}

template <class T>
constexpr bool kOwnsItsParts = !std::is_reference_v<T>;

}  // namespace

TEST_CASE("a loop over a temporary's values keeps them alive", "[tensor]") {
  std::weak_ptr<const void> watch;
  float sum = 0;
  for (const float y : results(watch)["y"].values<float>()) {
    REQUIRE_FALSE(watch.expired());
    sum += y;
  }
  for (const float y : results(watch).at("y").reshaped({1, 2}).values<float>()) {
    REQUIRE_FALSE(watch.expired());
    sum += y;
  }
  CHECK(sum == 6);
  CHECK(watch.expired());
}

TEST_CASE("a loop over a temporary's items keeps them alive", "[tensor]") {
  std::weak_ptr<const void> watch;
  int count = 0;
  for (const Tensor& item : Tensor::sequence(DType::Float32, {results(watch)["y"]}).items()) {
    REQUIRE_FALSE(watch.expired());
    count += item.size();
  }
  CHECK(count == 2);
}

static_assert(kOwnsItsParts<decltype(NamedTensors()["y"].shape())>);
static_assert(kOwnsItsParts<decltype(plait::Session("").inputs())>);
static_assert(kOwnsItsParts<decltype(plait::Session("").outputs())>);
static_assert(kOwnsItsParts<decltype(plait::Trainer("").inputs())>);
static_assert(kOwnsItsParts<decltype(plait::Trainer("").outputs())>);
static_assert(kOwnsItsParts<decltype(plait::Trainer("").trainable())>);
