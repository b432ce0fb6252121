// A convolution is lowered between two transposes. The rewrites here move the second one past the
// ops that follow, until it meets the first of the next convolution and both vanish.
#include "patterns/fusion/channels_last.h"

#include "builder/replay.h"
#include "builder/scope.h"
#include "ir/axes.h"
#include "patterns/matching.h"

namespace plait {
namespace {

constexpr int kLargestImageRank = 5;

int64_t moved_axis(int64_t axis, int rank) {
  return channels_first(first_axes(rank))[normalize_axis(axis, rank)];
}

Ints moved_axes(Ints axes, int rank) {
  for (int64_t& axis : axes) axis = moved_axis(axis, rank);
  return axes;
}

// Whether changing the layout costs nothing at run time.
bool is_free_to_move(const Value& x, int rank) {
  if (known_value(x)) return true;
  const int64_t channel_axis = x.rank() - (rank - 1);
  if (channel_axis < 0 || x.dim(channel_axis) == 1) return true;
  return std::all_of(x.shape().begin() + channel_axis + 1, x.shape().end(),
                     [](const Dim& dim) { return dim == 1; });
}

// Moving pays if it leaves no more transposes than there are now.
bool pays_to_move(const Rewriter& b, const std::vector<Value>& inputs, int rank) {
  if (rank < 3) return false;
  int arriving = 0, freed = 0, added = 0;
  for (const Value& input : inputs) {
    if (!input) continue;
    const bool arrives = input.rank() == rank && comes_from_channels_last(input);
    arriving += arrives;
    freed += arrives && b.used_once(input);
    added += !arrives && !is_free_to_move(input, rank);
  }
  return arriving > 0 && added < std::max(freed, 1);
}

Replacement move_past_elementwise(Rewriter& b, const NodeRef& node) {
  if (!op_of(node).has(Trait::Elementwise) || node_of(node).outputs.size() != 1)
    return std::nullopt;
  const int rank = node.output().rank();
  std::vector<Value> inputs = node.inputs();
  if (!pays_to_move(b, inputs, rank)) return std::nullopt;
  for (Value& input : inputs) {
    if (!input || product(input.shape()) == 1) continue;
    if (input.rank() < rank) input = b.unsqueeze(input, first_axes(rank - input.rank()));
    input = to_channels_last(b, input);
  }
  return to_channels_first(b, copy_node(b, node_of(node), inputs));
}

Replacement move_past_join(Rewriter& b, const NodeRef& node) {
  const int rank = node.output().rank();
  std::vector<Value> inputs = node.inputs();
  const auto data = std::span(inputs).first(node.is(op::Concat) ? inputs.size() : 1);
  if (!pays_to_move(b, {data.begin(), data.end()}, rank)) return std::nullopt;
  for (Value& input : data) input = to_channels_last(b, input);
  Node moved = node_of(node);
  moved.attrs.set(attr::axis, moved_axis(node.attrs()[attr::axis], rank));
  Results results = copy_node(b, moved, inputs);
  for (Value& result : results) result = to_channels_first(b, result);
  return results;
}

// For the ops that take their axes as the input at `position`.
Replacement move_past_axes(Rewriter& b, const NodeRef& node, size_t position) {
  if (!comes_from_channels_last(node.input(0))) return std::nullopt;
  const int rank = node.input(0).rank();
  std::vector<Value> inputs = node.inputs();
  inputs.resize(std::max(inputs.size(), position + 1));
  if (!inputs[position] && !node.is(op::Pad)) return std::nullopt;
  const Ints axes = inputs[position] ? known_ints(inputs[position]) : first_axes(rank);
  const bool drops_axes = node.output().rank() != rank;
  // What is left of an image without its channels, or without its spatial axes, has one layout.
  const auto is_spatial = [&](int64_t axis) { return normalize_axis(axis, rank) >= 2; };
  const auto is_channels = [&](int64_t axis) { return normalize_axis(axis, rank) == 1; };
  if (drops_axes && std::ranges::count_if(axes, is_spatial) != rank - 2 &&
      std::ranges::none_of(axes, is_channels))
    return std::nullopt;
  inputs[0] = to_channels_last(b, inputs[0]);
  inputs[position] = b.constant(Tensor({std::ssize(axes)}, moved_axes(axes, rank)));
  const Value result = copy_node(b, node_of(node), inputs);
  return drops_axes ? result : to_channels_first(b, result);
}

Replacement move_past_sum_to_shape(Rewriter& b, const NodeRef& node) {
  const Value x = node.input(0), like = node.input(1);
  if (!comes_from_channels_last(x) || !like.type().shape || like.rank() > x.rank())
    return std::nullopt;
  Dims shape = like.shape();
  shape.insert(shape.begin(), x.rank() - like.rank(), 1);
  const Value sum = b.op(op::SumToShape,
                         {to_channels_last(b, x), to_channels_last(b, reshape_to(b, like, shape))});
  return reshape_to(b, to_channels_first(b, sum), like.shape());
}

// Between an image and a sequence of its pixels, as vision transformers go to and fro.
Replacement move_past_reshape(Rewriter& b, const NodeRef& node) {
  const Value x = node.input(0), y = node.output();
  if (!comes_from_channels_last(x) || y.rank() < 3 || y.rank() > kLargestImageRank ||
      y.dim(0) != x.dim(0) || y.dim(1) != x.dim(1) || !output_shape_follows_from_inputs(node))
    return std::nullopt;
  return to_channels_first(b, reshape_to(b, to_channels_last(b, x), channels_last(y.shape())));
}

Replacement move_past_resize(Rewriter& b, const NodeRef& node) {
  if (!comes_from_channels_last(node.input(0))) return std::nullopt;
  const int rank = node.input(0).rank();
  std::vector<Value> inputs = node.inputs();
  inputs[0] = to_channels_last(b, inputs[0]);
  Node moved = node_of(node);
  moved.attrs.set(attr::axes, moved_axes(node.attrs().ints_or(attr::axes, first_axes(rank)), rank));
  return to_channels_first(b, copy_node(b, moved, inputs));
}

}  // namespace

bool comes_from_channels_last(const Value& x) {
  const std::optional<NodeRef> transpose = producer(x, op::Transpose);
  if (!transpose || !x.type().shape || x.rank() < 3 || x.rank() > kLargestImageRank) return false;
  return permutation_of(*transpose) == channels_first(first_axes(x.rank()));
}

Value to_channels_last(Builder& b, const Value& x) {
  if (comes_from_channels_last(x)) return producer(x)->input(0);
  return b.transpose(x, channels_last(first_axes(x.rank())));
}

Value to_channels_first(Builder& b, const Value& x) {
  return b.transpose(x, channels_first(first_axes(x.rank())));
}

Window channels_last_window(const KernelContext& c) {
  return conv_window(c.attrs(), channels_first(c.input(0).shape()), c.input(1).shape());
}

void add_channels_last_patterns(PatternSet& set) {
  const auto with_axes_at = [](size_t position) {
    return
        [position](Rewriter& b, const NodeRef& node) { return move_past_axes(b, node, position); };
  };
  set.push_back({"channels-last", {}, move_past_elementwise});
  set.push_back({"channels-last", {op::Concat, op::Split}, move_past_join});
  set.push_back({"channels-last", {op::ReduceSum, op::ReduceMean, op::ReduceMax}, with_axes_at(1)});
  set.push_back({"channels-last", {op::Slice, op::Pad}, with_axes_at(3)});
  set.push_back({"channels-last", {op::SumToShape}, move_past_sum_to_shape});
  set.push_back({"channels-last", {op::Reshape}, move_past_reshape});
  set.push_back({"channels-last", {op::Resize}, move_past_resize});
}

}  // namespace plait
