#include "training/vocabulary_loss.h"

#include <algorithm>

#include "autodiff/bodies.h"
#include "autodiff/reverse_pass.h"
#include "builder/replay.h"
#include "builder/scope.h"
#include "ops/nn/formulas.h"
#include "ops/tensor/graph_pieces.h"

namespace plait {
namespace {

enum Input { Scores, Labels, ClassWeights };

// With fewer classes the logits are no larger than other activations.
constexpr int64_t kFewestClasses = 4096;
// Enough for each weight that is read to be used many times.
constexpr int64_t kRowsAtOnce = 128;

// The nodes from a row of features to its scores, each of which has the one before as input 0.
using Head = std::vector<const Node*>;

class HeadFinder {
 public:
  explicit HeadFinder(const Graph& graph)
      : graph_(graph), varies_(graph.values.size()), readers_(graph.values.size()) {
    for (const Graph::Input& input : graph.inputs) varies_[input.value] = true;
    for (const Graph::Output& output : graph.outputs) ++readers_[output.value];
    const std::vector<bool> live = live_nodes(graph);
    for (size_t index = 0; index < live.size(); ++index) {
      const Node& node = graph.nodes[index];
      bool varies = node.op->has(Trait::Random);
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.inputs[i] == kAbsent) continue;
        varies |= varies_[node.inputs[i]];
        readers_[node.inputs[i]] += live[index] && !node.op->reads_only_shape_of(i);
      }
      for (const ValueId output : node.outputs) varies_[output] = varies;
    }
  }

  /// Empty unless the node is a loss that has one.
  Head head_of(const Node& loss) const {
    if (!loss.op->is(op::SoftmaxCrossEntropyLoss) || loss.inputs.size() > ClassWeights) return {};
    if (loss.attrs[attr::reduction] == "none") return {};
    if (loss.outputs.size() > 1 && readers_[loss.outputs[1]] > 0) return {};
    const Dims scores = shape_of(loss.inputs[Scores]);
    if (scores.size() != 2 || !scores[1].is_constant() || scores[1].value() < kFewestClasses)
      return {};
    Head head;
    for (ValueId value = loss.inputs[Scores]; readers_[value] == 1;) {
      if (graph_.values[value].producer == kNoNode) break;
      const Node& node = graph_.nodes[graph_.values[value].producer];
      if (node.inputs.empty() || shape_of(node.inputs[0]).empty()) break;
      value = node.inputs[0];
      if (is_product(node)) {
        head.insert(head.begin(), &node);
        return head;
      }
      if (shape_of(value).back() != scores[1]) break;
      if (only_regroups_rows(node)) continue;
      if (!node.op->has(Trait::Elementwise) || !has_fixed_operands(node, 1)) break;
      head.insert(head.begin(), &node);
    }
    return {};
  }

 private:
  Dims shape_of(ValueId value) const { return graph_.fact(value).shape.value_or(Dims{}); }

  // Of all inputs but the first.
  bool has_fixed_operands(const Node& node, size_t most_axes) const {
    return std::all_of(node.inputs.begin() + 1, node.inputs.end(), [&](ValueId input) {
      return input == kAbsent ||
             (!varies_[input] && graph_.fact(input).shape && shape_of(input).size() <= most_axes);
    });
  }

  bool is_product(const Node& node) const {
    if (node.op->is(op::microsoft::MatMulNBits)) return has_fixed_operands(node, 3);
    if (node.op->is(op::Gemm)) {
      if (node.attrs[attr::transA]) return false;
      if (node.inputs.size() > 2 && shape_of(node.inputs[2]).size() > 1) return false;
    }
    return (node.op->is(op::MatMul) || node.op->is(op::Gemm)) && has_fixed_operands(node, 2) &&
           shape_of(node.inputs[1]).size() == 2;
  }

  static bool only_regroups_rows(const Node& node) {
    if (node.op->is(op::Transpose))
      return std::ranges::is_sorted(node.attrs.ints_or(attr::perm, {1, 0}));
    return node.op->is(op::Reshape) || node.op->is(op::Flatten) || node.op->is(op::Identity);
  }

  const Graph& graph_;
  /// Whether a value depends on an input, as trained weights are by now.
  std::vector<bool> varies_;
  std::vector<int> readers_;
};

// A weight's Transpose goes into the body too, where the product reads it in place.
Value apply_head(Builder& body, const Graph& graph, const Replay& replay, const Head& head,
                 Value rows) {
  for (const Node* node : head) {
    std::vector<Value> inputs = replay[node->inputs];
    inputs[0] = rows;
    const int source =
        inputs.size() > 1 && inputs[1] ? graph.values[node->inputs[1]].producer : kNoNode;
    if (source != kNoNode && graph.nodes[source].op->is(op::Transpose))
      inputs[1] = copy_node(body, graph.nodes[source], replay[graph.nodes[source].inputs]);
    rows = copy_node(body, *node, inputs);
  }
  return rows;
}

Value loss_in_parts(Builder& b, const Graph& graph, const Replay& replay, const Node& loss,
                    const Head& head, bool for_gradient) {
  Value features = replay[head[0]->inputs[0]];
  features = b.reshape(features, {-1, features.dim(-1)});
  // The reshape refuses another number of labels.
  Value labels = b.reshape(as_type(b, replay[loss.inputs[Labels]], DType::Int64),
                           size_along(b, features, 0), {.allowzero = true});
  if (loss.attrs.has(attr::ignore_index)) {
    const Value has_label = b.logical_not(b.equal(labels, loss.attrs[attr::ignore_index]));
    const Value kept = b.squeeze(b.non_zero(has_label), {0});
    features = b.gather(features, kept);
    labels = b.gather(labels, kept);
  }

  const DType dtype = graph.fact(loss.outputs[0]).dtype;
  const Value fixed = b.stop_gradient(features);
  const Value count = as_scalar(b, size_along(b, labels, 0));
  const Value zeros = b.expand(scalar(b, 0, DType::Int64), b.shape(labels));
  std::vector<Value> sums = {b.cast(zeros, dtype)};
  if (for_gradient) sums.push_back(b.expand(scalar(b, 0, fixed.dtype()), b.shape(fixed)));
  const auto step = [&](Builder& body, const Value& part, Results carried) {
    const Value first = part * kRowsAtOnce;
    const Value places = body.range(first, body.min({first + kRowsAtOnce, count}), 1);
    const Value rows = body.gather(fixed, places);
    const Value losses =
        body.softmax_cross_entropy_loss(apply_head(body, graph, replay, head, rows),
                                        body.gather(labels, places), {}, {.reduction = "none"});
    const Value targets = body.unsqueeze(places, {1});
    if (for_gradient) {
      ReversePass pass(body, {rows});
      pass.seed(losses, body.expand(scalar(body, 1, dtype), body.shape(places)));
      pass.run();
      carried[1] = body.scatter_nd(carried[1], targets, pass.gradient_or_zeros(rows));
    }
    carried[0] = body.scatter_nd(carried[0], targets, losses);
    return carried;
  };
  const Results found = repeat(b, (count + (kRowsAtOnce - 1)) / kRowsAtOnce, sums, step);

  Value losses = b.reshape(found[0], {-1, 1});
  // This adds 0, whose gradient is the one that was found.
  if (for_gradient)
    losses = losses + as_type(b, b.reduce_sum((features - fixed) * found[1], {1}), dtype);
  // It stays a loss over labels, which is how the ranks of a job count their samples.
  return b.op(op::NegativeLogLikelihoodLoss, {-losses, zeros},
              {{attr::reduction, loss.attrs[attr::reduction]}});
}

}  // namespace

Graph with_logits_in_parts(Graph graph, bool for_gradient) {
  const HeadFinder finder(graph);
  const auto has_head = [&](const Node& node) { return !finder.head_of(node).empty(); };
  if (std::ranges::none_of(graph.nodes, has_head)) return graph;
  Builder b;
  Replay replay(graph, b);
  replay.declare_inputs_and_weights();
  for (const Node& node : graph.nodes) {
    replay.copy(node);
    if (const Head head = finder.head_of(node); !head.empty())
      replay.bind(node.outputs[0], loss_in_parts(b, graph, replay, node, head, for_gradient));
  }
  replay.declare_outputs_and_names();
  return finish(b);
}

}  // namespace plait
