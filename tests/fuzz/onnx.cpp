// From a file's bytes to a run. The seeds hold their inputs as defaults, and the bits of their
// model_version choose how they are run.
#include "ir/graph.h"
#include "plait/session.h"
#include "tests/fuzz/harness.h"

namespace plait::fuzz {
namespace {

enum Choice { kReferenceKernels = 1, kFeedFloats = 2, kFeedOthers = 4 };

Tensor zeros_for(const Type& type) {
  if (type.kind == Kind::Sequence) return Tensor::sequence(type.dtype, {Tensor(type.dtype, {2})});
  Shape shape;
  for (const Dim& dim : type.shape.value_or(Dims{}))
    shape.push_back(dim.is_constant() ? dim.value() : 2);
  return {type.dtype, shape};
}

void run(const Model& model) {
  const Graph& graph = graph_of(model);
  const int64_t choices = graph.metadata.version;
  std::vector<Tensor> feeds;
  for (const Graph::Input& input : graph.inputs) {
    const Type& type = graph.fact(input.value);
    const bool is_fed = choices & (is_float(type.dtype) ? kFeedFloats : kFeedOthers);
    feeds.push_back(!input.fallback ? zeros_for(type) : is_fed ? *input.fallback : Tensor());
  }
  // A Session first compiles the model with every default as a constant, which may well fail.
  Graph fed = graph;
  for (size_t i = 0; i < feeds.size(); ++i) {
    if (feeds[i].kind() != Kind::None) fed.inputs[i].fallback.reset();
  }
  const Session session(
      model_of(std::move(fed)),
      {.threads = 1, .optimize = !(choices & kReferenceKernels), .memory_limit = kMemoryLimit});
  std::vector<Tensor> results(session.outputs().size());
  session.run_into(feeds, results, {.timeout = 0.2});
}

}  // namespace
}  // namespace plait::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace plait;
  fuzz::attempt([&] { fuzz::run(load(std::as_bytes(std::span(data, size)))); });
  return 0;
}
