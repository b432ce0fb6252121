// Outside tests, a pattern that throws only costs its rewrite. In them, it must not go unnoticed.
#include "patterns/rewriter.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdlib>

#include "builder/scope.h"
#include "op_handles.h"

namespace plait {
namespace {

// For all the tests of this program, as conftest.py sets it for Python's.
const int kVerifying = setenv("PLAIT_VERIFY", "1", 1);

Graph rewrite_with_a_faulty_pattern(const Builder& b) {
  const auto misread = [](Rewriter&, const NodeRef& node) -> Replacement {
    node.attrs()[attr::axis];
    return std::nullopt;
  };
  return rewrite(graph_of(b.build()), {{"misread", {op::MatMul}, misread}});
}

Builder with_product_in_a_branch(int64_t depth) {
  Builder b;
  const Value x = b.input("x", DType::Float32, {2, 3});
  const Value w = b.input("w", DType::Float32, {depth, 3});
  Builder multiplying = b.subgraph(), passing = b.subgraph();
  Scope::of(multiplying).faults = Faults::Defer;  // as in a file's branch
  multiplying.output("y", multiplying.matmul(x, w));
  passing.output("y", passing.identity(x));
  b.output("y", b.if_(b.input("go", DType::Bool, {}), multiplying, passing)[0]);
  return b;
}

TEST_CASE("a pattern that throws fails the test", "[rewriter]") {
  REQUIRE(kVerifying == 0);
  const auto names_it = Catch::Matchers::ContainsSubstring("the pattern misread failed");
  Builder b;
  const Value x = b.input("x", DType::Float32, {3, 3});
  b.output("y", b.matmul(x, x));
  CHECK_THROWS_WITH(rewrite_with_a_faulty_pattern(b), names_it);
  CHECK_THROWS_WITH(rewrite_with_a_faulty_pattern(with_product_in_a_branch(3)), names_it);
}

TEST_CASE("a pattern may throw on a node that is itself at fault", "[rewriter]") {
  CHECK_NOTHROW(rewrite_with_a_faulty_pattern(with_product_in_a_branch(5)));
}

}  // namespace
}  // namespace plait
