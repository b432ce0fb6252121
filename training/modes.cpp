#include "training/modes.h"

#include <algorithm>
#include <map>

#include "builder/scope.h"
#include "ops/tensor/graph_pieces.h"
#include "training/node_mapping.h"

namespace plait {
namespace {

// The weight that the value is, or is a copy or a cast of. Empty if there is none.
Value weight_behind(Value value) {
  while (const std::optional<NodeRef> node = producer(value)) {
    if (!node->is(op::Identity) && !node->is(op::Cast)) return {};
    value = node->input(0);
  }
  return std::ranges::count(Scope::of(value).graph.weights, Scope::id_of(value)) ? value : Value();
}

// Dropout with a mask that is broadcast from the node's shape.
Value shaped_dropout(Builder& b, const Node& node, const Value& x) {
  const Value ones = b.expand(scalar(b, 1, x.dtype()), node.attrs[attr::shape]);
  const Value ratio = scalar(b, node.attrs[attr::ratio], DType::Float32);
  const Value mask = b.dropout(ones, ratio, Tensor::scalar(true));
  return reshape_like(b, x * mask, x);
}

// The mean over no labels is NaN, though its gradient is zero. Such a batch has nothing to teach.
Results zero_if_all_ignored(Builder& b, const Node& node, const std::vector<Value>& inputs) {
  Results outputs = copy_node(b, node, inputs);
  if (!node.attrs.has(attr::ignore_index) || node.attrs[attr::reduction] != "mean") return outputs;
  const Value labels = as_type(b, inputs[1], DType::Int64);
  const Value ignored = b.cast(b.equal(labels, node.attrs[attr::ignore_index]), DType::Int64);
  const Value count = b.reduce_sum(1 - ignored, {}, {.keepdims = false});
  outputs[0] = b.where(b.equal(count, 0), 0, outputs[0]);
  return outputs;
}

class ModeSetter {
 public:
  explicit ModeSetter(Mode mode) : mode_(mode) {}

  NodeMapper mapper() {
    return [this](Builder& b, const Node& node, const std::vector<Value>& inputs) -> Results {
      const std::string& op = node.op->name();
      if (op == op::BatchNormalization) return batch_norm(b, node, inputs);
      if (op == op::Dropout) return dropout(b, node, inputs);
      if (op == op::graphcore::ShapedDropout && mode_ == Mode::Training) {
        return shaped_dropout(b, node, inputs[0]);
      }
      if (op == op::SoftmaxCrossEntropyLoss || op == op::NegativeLogLikelihoodLoss) {
        return zero_if_all_ignored(b, node, inputs);
      }
      if (node.attrs.has(attr::training_mode) && !node.op->has_bodies())
        return other(b, node, inputs);
      return map_bodies(b, node, inputs, mapper());
    };
  }

  /// The latest value of each running statistic, by the name of its weight.
  const std::map<std::string, Value>& statistics() const { return statistics_; }

 private:
  Results dropout(Builder& b, const Node& node, std::vector<Value> inputs) const {
    if (mode_ != Mode::AsWritten) {
      inputs.resize(3);
      inputs[2] = b.constant(Tensor::scalar(mode_ == Mode::Training));
    }
    return copy_node(b, node, inputs);
  }

  // This is how a custom op learns the mode.
  Results other(Builder& b, Node node, const std::vector<Value>& inputs) const {
    if (mode_ != Mode::AsWritten) node.attrs.set(attr::training_mode, mode_ == Mode::Training);
    return copy_node(b, node, inputs);
  }

  Results batch_norm(Builder& b, Node node, std::vector<Value> inputs) {
    constexpr int kMean = 3;
    if (mode_ != Mode::AsWritten) node.attrs.set(attr::training_mode, mode_ == Mode::Training);
    if (!node.attrs[attr::training_mode]) {
      node.outputs.resize(1);
      return {copy_node(b, node, inputs)[0], inputs[kMean], inputs[kMean + 1]};
    }
    // A layer that is applied twice updates its statistics twice.
    const Value weights[] = {weight_behind(inputs[kMean]), weight_behind(inputs[kMean + 1])};
    for (int i = 0; i < 2; ++i) {
      if (!weights[i] || !statistics_.contains(weights[i].name())) continue;
      inputs[kMean + i] = as_type(b, statistics_[weights[i].name()], inputs[kMean + i].dtype());
    }
    node.outputs.resize(3);
    const Results outputs = copy_node(b, node, inputs);
    for (int i = 0; i < 2; ++i) {
      if (!weights[i]) continue;
      require(!Scope::of(b).parent,
              "{} is in training mode inside a branch or a loop, where its running statistics "
              "cannot be updated",
              describe(node));
      statistics_[weights[i].name()] = outputs[1 + i];
    }
    return outputs;
  }

  Mode mode_;
  std::map<std::string, Value> statistics_;
};

}  // namespace

GraphInMode in_mode(const Graph& graph, Mode mode) {
  Builder b;
  Replay replay(graph, b);
  replay.declare_inputs_and_weights();
  ModeSetter setter(mode);
  map_nodes(replay, graph, setter.mapper());
  replay.declare_outputs_and_names();
  Strings names;
  for (const auto& [name, value] : setter.statistics()) {
    names.push_back(name);
    Scope::of(b).add_output("", value);
  }
  return {finish(b), names};
}

}  // namespace plait
