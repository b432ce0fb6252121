#include "patterns/patterns.h"

#include <utility>

#include "builder/replay.h"
#include "builder/scope.h"
#include "ir/op.h"
#include "patterns/groups.h"

namespace plait {
namespace {

// Undoes separate_symbols(): the inputs' sizes get back the names that they had in the file.
Graph with_symbols_of(const Graph& original, const Graph& graph) {
  Builder b;
  Replay replay(graph, b);
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const auto& [id, fallback] = original.inputs[i];
    const ValueInfo& input = original.values[id];
    replay.bind(graph.inputs[i].value, Scope::of(b).add_input(input.name, input.fact, fallback));
  }
  replay.declare_inputs_and_weights();
  replay.copy_all();
  replay.declare_outputs_and_names();
  Graph result = finish(b);
  result.symbols_are_hints = true;
  return result;
}

}  // namespace

PatternSet simplifying_patterns() {
  PatternSet set;
  add_inlining_patterns(set);
  add_folding_patterns(set);
  add_layout_patterns(set);
  add_algebra_patterns(set);
  add_convolution_patterns(set);
  add_repeated_head_patterns(set);
  return set;
}

PatternSet recognizing_patterns() {
  // Users' patterns come before these, which would otherwise take their matches.
  PatternSet set;
  for (const auto& pattern : registry().patterns()) set.push_back(*pattern);
  add_normalization_patterns(set);
  add_activation_patterns(set);
  add_attention_patterns(set);
  add_phase_patterns(set);
  return set;
}

Graph simplify(Graph graph, const Strings& disabled) {
  PatternSet set = simplifying_patterns();
  // A file that is saved from the result should stay as small as it came.
  std::erase_if(set, [](const Pattern& pattern) { return pattern.name == kWidenWeights; });
  for (Pattern& pattern : recognizing_patterns()) set.push_back(std::move(pattern));
  if (!graph.symbols_are_hints) return rewrite(std::move(graph), set, disabled);
  return with_symbols_of(graph, rewrite(separate_symbols(graph), set, disabled));
}

}  // namespace plait
