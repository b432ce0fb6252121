// Ops that are linked into a program, on the public headers alone.
#include <plait/op.h>
#include <plait/plait.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

namespace {

using namespace plait;
using Catch::Matchers::ContainsSubstring;

// The running sum of a vector, by way of scratch memory. Its attributes plant faults.
void running_sum(KernelContext& c) {
  const int64_t count = c.input(0).size();
  auto* sums = static_cast<double*>(c.scratch(count * sizeof(double)));
  double sum = c.attrs().real("start");
  for (int64_t i = 0; i < count; ++i) sums[i] = sum += c.input(0).data<double>()[i];
  double* y = c.output().data<double>();
  std::copy_n(sums, count - c.attrs().flag("stops_early"), y);
  if (c.attrs().flag("overruns")) y[count] = 0;
  if (c.attrs().flag("scribbles")) const_cast<double*>(c.input(0).data<double>())[0] = 0;
}

void define_test_ops() {
  [[maybe_unused]] static const bool once = [] {
    register_ops([](OpRegistry& r) {
      r.define(
           "test.RunningSum<float>(x; start: float = 0, stops_early: bool = false, "
           "overruns: bool = false, scribbles: bool = false) -> y")
          .shape(same_shape)
          .kernel(running_sum)
          .cuda([](KernelContext&) { fail("the CPU must not run this"); })
          .decompose([](Builder& b, const OpCall& call) { return b.cumsum(call.input(0), 0); })
          .with(Trait::Widened);
    });
    return true;
  }();
}

const Tensor kInput({3}, {1.0, 2.0, 4.0});

}  // namespace

TEST_CASE("a linked-in op passes its check", "[custom]") {
  define_test_ops();
  const auto reference = [](const std::vector<Tensor>&) {
    return std::vector{Tensor({3}, {1.0, 3.0, 7.0})};
  };
  CHECK(check_op("test.RunningSum", {kInput}, {.reference = reference}) ==
        Strings{"shape", "reference", "decomposition", "optimized", "gradient"});
}

TEST_CASE("scratch memory is there when a node is evaluated outside a run", "[custom]") {
  define_test_ops();
  Builder b;
  CHECK(known_floats(b.op("test.RunningSum", {kInput})) == Floats{1, 3, 7});
}

TEST_CASE("check_op finds a kernel's faults", "[custom]") {
  define_test_ops();
  const auto check_with = [](const char* fault) {
    check_op("test.RunningSum", {kInput}, {.attributes = {{fault, 1}}});
  };
  CHECK_THROWS_WITH(check_with("stops_early"), ContainsSubstring("does not write element 2"));
  CHECK_THROWS_WITH(check_with("overruns"), ContainsSubstring("writes outside output 0"));
  CHECK_THROWS_WITH(check_with("scribbles"), ContainsSubstring("writes to input 0"));
  CHECK_THROWS_WITH(check_with("start"), ContainsSubstring("that of the decomposition"));
}

TEST_CASE("a registration with a name that is taken adds nothing", "[custom]") {
  define_test_ops();
  const auto define = [](OpRegistry& r) {
    r.define("test.Fresh(x) -> y").shape(same_shape).kernel(copy_kernel);
    r.define("test.RunningSum(x) -> y").shape(same_shape).kernel(copy_kernel);
  };
  CHECK_THROWS_WITH(register_ops(define), ContainsSubstring("already an op named"));
  CHECK_THROWS_WITH(Builder().op("test.Fresh", {kInput}), ContainsSubstring("no op named"));
}

TEST_CASE("an output whose type nothing settles is refused", "[custom]") {
  register_ops([](OpRegistry& r) {
    r.define("test.Untyped(x[float], i[int64]) -> y").shape(same_shape).kernel(copy_kernel);
  });
  CHECK_THROWS_WITH(Builder().op("test.Untyped", {kInput, 1}),
                    ContainsSubstring("leaves the type of output 'y' open"));
}
