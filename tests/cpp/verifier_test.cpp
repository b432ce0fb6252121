// The verifier finds each kind of damage that a faulty transform could do.
#include "builder/verifier.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "plait/builder.h"

namespace plait {
namespace {

// y = Call(Softmax(x)), whose body captures x.
Graph sound_graph() {
  Builder b;
  const Value x = b.input("x", DType::Float32, {"n", 3});
  const Value probabilities = b.softmax(x);
  Builder body = b.subgraph();
  body.output("z", body.input("a", probabilities.type()) + x);
  b.output("y", b.call(body, {probabilities})[0]);
  return graph_of(b.build());
}

void check_finds(const std::string& cause, void (*damage)(Graph&)) {
  Graph graph = sound_graph();
  damage(graph);
  CHECK_THROWS_WITH(verify(graph), Catch::Matchers::ContainsSubstring(cause));
}

TEST_CASE("a sound graph is well formed", "[verifier]") {
  CHECK_NOTHROW(verify(sound_graph()));
}

TEST_CASE("a damaged graph is not", "[verifier]") {
  check_finds("before it is defined", [](Graph& g) { g.nodes[0].inputs = g.nodes[1].outputs; });
  check_finds("defined twice", [](Graph& g) { g.nodes[1].outputs = g.nodes[0].outputs; });
  check_finds("producer", [](Graph& g) { g.values[g.find("y")].producer = 0; });
  check_finds("never defined", [](Graph& g) { g.nodes.pop_back(); });
  check_finds("'axis'", [](Graph& g) { g.nodes[0].attrs.erase("axis"); });
  check_finds("out of range", [](Graph& g) { g.nodes[0].attrs.set("axis", 2); });
  check_finds("inferred as", [](Graph& g) { g.values[g.find("y")].fact.shape = Dims{"n", 4}; });
  check_finds("inferred as", [](Graph& g) { g.values[g.find("y")].fact.dtype = DType::Int8; });
  check_finds("captures", [](Graph& g) { g.nodes[1].captures = 3; });
}

}  // namespace
}  // namespace plait
