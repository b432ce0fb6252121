#include "autodiff/recomputation.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "builder/replay.h"
#include "builder/scope.h"
#include "ir/op.h"
#include "plait/op/kernel_context.h"
#include "plait/op/shape_context.h"

namespace plait {
namespace {

// An identity that no rewrite sees through. Without it, a node that is computed again would be
// merged with the first.
const Op& barrier_op() {
  static const Op op = Op(op::Recomputed).shape(same_shape).kernel(copy_kernel).with(Trait::View);
  return op;
}

bool is_activation(const Fact& fact) {
  return fact.is_tensor() && fact.shape && is_float(fact.dtype) && !fact.value;
}

double estimated_size(const Fact& fact) {
  constexpr double kTypicalOpenSize = 32;
  if (!is_activation(fact)) return 0;
  double size = 1;
  for (const Dim& dim : *fact.shape) size *= dim.is_constant() ? dim.value() : kTypicalOpenSize;
  return size;
}

/// Calls visit(value, the node that makes it) for each computed value whose elements the node
/// reads.
template <class Visit>
void for_each_read(const Graph& graph, const Node& node, const Visit& visit) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const ValueId value = node.inputs[i];
    if (value == kAbsent || node.op->reads_only_shape_of(i)) continue;
    if (graph.values[value].producer != kNoNode) visit(value, graph.values[value].producer);
  }
}

// Which forward values the backward pass gets by computing them again.
class Segments {
 public:
  Segments(const Graph& graph, ValueId loss, const std::vector<bool>& live)
      : graph_(graph),
        end_(graph.values[loss].producer + 1),
        is_forward_(graph.nodes.size()),
        last_forward_read_(graph.values.size(), -1),
        segment_(end_) {
    if (end_ == 0) return;
    is_forward_[end_ - 1] = true;
    std::vector<bool> is_saved(graph.values.size());
    for (int i = static_cast<int>(graph.nodes.size()) - 1; i >= 0; --i) {
      if (!live[i]) continue;
      for_each_read(graph, graph.nodes[i], [&](ValueId value, int producer) {
        if (!is_forward_[i]) {
          is_saved[value] = true;
          return;
        }
        is_forward_[producer] = true;
        last_forward_read_[value] = std::max(last_forward_read_[value], i);
      });
    }
    measure(is_saved);
    double least = INFINITY;
    for (int count = 1; count <= end_; count += 1 + count / 4) {
      std::vector<int> segment(end_);
      const double memory = cut_into(count, segment);
      if (memory < least) {
        least = memory;
        segment_ = std::move(segment);
      }
    }
  }

  /// Whether the node comes after the forward pass.
  bool is_backward(int node) const { return node >= end_; }

  bool is_recomputed(ValueId value) const {
    const int producer = graph_.values[value].producer;
    if (producer == kNoNode || !is_forward_[producer] || !is_activation(graph_.fact(value)))
      return false;
    const Op& op = *graph_.nodes[producer].op;
    if (op.has_bodies() || op.has(Trait::Random) || op.has(Trait::MakesOutputs)) return false;
    // The last segment's backward pass follows it at once.
    const int reader = std::max(last_forward_read_[value], producer);
    return segment_[reader] == segment_[producer] && segment_[producer] != segment_.back();
  }

 private:
  void measure(const std::vector<bool>& is_saved) {
    saved_.resize(end_);
    crossing_.resize(end_);
    for (int i = 0; i < end_; ++i) {
      for (const ValueId value : graph_.nodes[i].outputs) {
        const double size = is_forward_[i] ? estimated_size(graph_.fact(value)) : 0;
        if (is_saved[value]) saved_[i] += size;
        if (last_forward_read_[value] < 0) continue;
        crossing_[i] += size;
        crossing_[last_forward_read_[value]] -= size;
      }
    }
    std::partial_sum(saved_.begin(), saved_.end(), saved_.begin());
    std::partial_sum(crossing_.begin(), crossing_.end(), crossing_.begin());
  }

  // Cuts at the narrowest place near each equal share of what is saved. Returns the memory that it
  // takes: what crosses the cuts, and the largest segment.
  double cut_into(int count, std::vector<int>& segment) const {
    constexpr double kLeeway = 0.3;  // of a share
    const double share = saved_.back() / count;
    const auto reaching = [&](double shares) {
      return std::ranges::lower_bound(saved_, shares * share) - saved_.begin();
    };
    double kept = 0, largest = 0, before = 0;
    for (int i = 1; i < count; ++i) {
      const auto first = crossing_.begin() + reaching(i - kLeeway);
      const auto last = crossing_.begin() + reaching(i + kLeeway);
      const int64_t cut = std::min_element(first, last + 1) - crossing_.begin();
      if (cut + 1 == end_ || segment[cut + 1] == 1) continue;
      segment[cut + 1] = 1;
      kept += crossing_[cut];
      largest = std::max(largest, saved_[cut] - before);
      before = saved_[cut];
    }
    std::partial_sum(segment.begin(), segment.end(), segment.begin());
    return kept + std::max(largest, saved_.back() - before);
  }

  const Graph& graph_;
  /// The node after the loss.
  const int end_;
  std::vector<bool> is_forward_;
  std::vector<int> last_forward_read_;
  /// Up to each node, the size of what the backward pass reads; and what is alive just after it.
  std::vector<double> saved_, crossing_;
  std::vector<int> segment_;
};

class Recomputer {
 public:
  Recomputer(const Graph& graph, const Segments& segments, Replay& replay)
      : graph_(graph), segments_(segments), replay_(replay), again_(graph.values.size()) {}

  void copy_backward_node(const Node& node) {
    for (const int missing : missing_for(node)) {
      const Node& forward = graph_.nodes[missing];
      const Results results = copy_node(replay_.target(), forward, inputs_of(forward, true));
      for (size_t i = 0; i < results.size(); ++i) again_[forward.outputs[i]] = results[i];
    }
    replay_.bind_outputs(node, copy_node(replay_.target(), node, inputs_of(node, false)));
  }

 private:
  // The forward nodes that must first be computed again, in their order.
  std::set<int> missing_for(const Node& node) const {
    std::set<int> missing;
    std::vector<const Node*> pending{&node};
    while (!pending.empty()) {
      const Node& reader = *pending.back();
      pending.pop_back();
      for_each_read(graph_, reader, [&](ValueId value, int producer) {
        if (segments_.is_recomputed(value) && !again_[value] && missing.insert(producer).second)
          pending.push_back(&graph_.nodes[producer]);
      });
    }
    return missing;
  }

  std::vector<Value> inputs_of(const Node& node, bool is_forward) {
    std::vector<Value> inputs = replay_[node.inputs];
    for (size_t i = 0; i < inputs.size(); ++i) {
      const ValueId value = node.inputs[i];
      if (value == kAbsent || node.op->reads_only_shape_of(i)) continue;
      if (segments_.is_recomputed(value)) {
        inputs[i] = again_[value];
      } else if (is_forward && is_activation(graph_.fact(value))) {
        inputs[i] = Scope::of(replay_.target()).add(barrier_op(), {inputs[i]});
      }
    }
    return inputs;
  }

  const Graph& graph_;
  const Segments& segments_;
  Replay& replay_;
  std::vector<Value> again_;
};

}  // namespace

Graph with_recomputation(const Graph& graph, ValueId loss) {
  const std::vector<bool> live = live_nodes(graph);
  const Segments segments(graph, loss, live);
  Builder b;
  Replay replay(graph, b);
  replay.declare_inputs_and_weights();
  Recomputer recomputer(graph, segments, replay);
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    if (!live[i]) continue;
    if (segments.is_backward(i)) {
      recomputer.copy_backward_node(graph.nodes[i]);
    } else {
      replay.copy(graph.nodes[i]);
    }
  }
  replay.declare_outputs_and_names();
  return finish(b);
}

}  // namespace plait
