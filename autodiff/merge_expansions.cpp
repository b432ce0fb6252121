#include "autodiff/merge_expansions.h"

#include <numeric>

#include "builder/replay.h"
#include "ir/op.h"

namespace plait {
namespace {

// For each value, the output of an original node that it is the expansion of, or else itself.
std::vector<ValueId> originals(const Graph& graph, const std::vector<Expansion>& expansions) {
  std::vector<ValueId> original(graph.values.size());
  std::iota(original.begin(), original.end(), 0);
  for (const Expansion& expansion : expansions) {
    for (size_t i = 0; i < expansion.outputs.size(); ++i) {
      if (graph.values[expansion.outputs[i]].producer < expansion.begin) continue;
      original[expansion.outputs[i]] = original[graph.nodes[expansion.node].outputs[i]];
    }
  }
  return original;
}

// The nodes that would run if each expansion's outputs were taken from its node.
std::vector<bool> needed_beside_originals(const Graph& graph,
                                          const std::vector<Expansion>& expansions) {
  const std::vector<ValueId> original = originals(graph, expansions);
  std::vector<bool> needed(graph.nodes.size());
  const auto need = [&](ValueId value) {
    if (value == kAbsent) return;
    const int producer = graph.values[original[value]].producer;
    if (producer != kNoNode) needed[producer] = true;
  };
  for (const Graph::Output& output : graph.outputs) need(output.value);
  for (int i = std::ssize(graph.nodes) - 1; i >= 0; --i) {
    if (!needed[i]) continue;
    for (const ValueId input : graph.nodes[i].inputs) need(input);
  }
  return needed;
}

bool is_cheap_to_repeat(const Op& op) {
  if (op.has(Trait::Random)) return false;
  return op.has(Trait::View) || op.has(Trait::MovesElements) || op.reads_only_shape_of(0) ||
         op.is(op::Constant);
}

class ExpansionMerger {
 public:
  ExpansionMerger(const Graph& graph, const std::vector<Expansion>& expansions)
      : graph_(graph),
        replay_(graph, Builder()),
        replacement_(graph.nodes.size()),
        stand_in_(graph.values.size(), kAbsent),
        copied_(graph.nodes.size()) {
    const std::vector<bool> needed = needed_beside_originals(graph, expansions);
    // Inner expansions come later, and one that takes its node's place needs its outer expansion to
    // run.
    for (auto expansion = expansions.rbegin(); expansion != expansions.rend(); ++expansion) {
      bool must_run = false;
      for (int i = expansion->begin; i < expansion->end; ++i) {
        must_run |= replacement_[i] || (needed[i] && !is_cheap_to_repeat(*graph.nodes[i].op));
      }
      if (must_run) {
        replacement_[expansion->node] = &*expansion;
      } else {
        give_way(*expansion);
      }
    }
  }

  Graph merge() {
    replay_.declare_inputs_and_weights();
    for (int i = 0; i < std::ssize(graph_.nodes); ++i) copy(i);
    replay_.declare_outputs_and_names();
    return finish(replay_.target());
  }

 private:
  void give_way(const Expansion& expansion) {
    for (size_t i = 0; i < expansion.outputs.size(); ++i) {
      if (graph_.values[expansion.outputs[i]].producer < expansion.begin) continue;
      stand_in_[expansion.outputs[i]] = graph_.nodes[expansion.node].outputs[i];
    }
  }

  // An expansion moves forward, ahead of any constants that it shares with the backward pass.
  void copy_producers(const std::vector<ValueId>& values) {
    for (const ValueId value : values) {
      if (value != kAbsent && !replay_[value]) copy(graph_.values[value].producer);
    }
  }

  void copy(int index) {
    if (copied_[index]) return;
    copied_[index] = true;
    const Node& node = graph_.nodes[index];
    if (const Expansion* expansion = replacement_[index]) {
      for (int i = expansion->begin; i < expansion->end; ++i) copy(i);
      copy_producers(expansion->outputs);
      replay_.bind_outputs(node, replay_[expansion->outputs]);
    } else {
      copy_producers(node.inputs);
      replay_.copy(node);
    }
    for (const ValueId output : node.outputs) {
      if (stand_in_[output] != kAbsent) replay_.bind(output, replay_[stand_in_[output]]);
    }
  }

  const Graph& graph_;
  Replay replay_;
  /// For each node, the expansion that takes its place, or null.
  std::vector<const Expansion*> replacement_;
  /// For each output of an expansion that gives way, the output of its node.
  std::vector<ValueId> stand_in_;
  std::vector<bool> copied_;
};

Graph without_dead_nodes(const Graph& graph) {
  Replay replay(graph, Builder());
  replay.declare_inputs_and_weights();
  replay.copy_live();
  replay.declare_outputs_and_names();
  return finish(replay.target());
}

}  // namespace

Graph merge_expansions(const Graph& graph, const std::vector<Expansion>& expansions) {
  if (expansions.empty()) return without_dead_nodes(graph);
  return without_dead_nodes(ExpansionMerger(graph, expansions).merge());
}

}  // namespace plait
