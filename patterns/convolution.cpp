// Folding a convolution's neighbours into its weights, bias and padding.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "builder/replay.h"
#include "builder/scope.h"
#include "patterns/groups.h"
#include "patterns/matching.h"

namespace plait {
namespace {

// y[:, m] * factor[m] + shift[m].
struct ChannelMap {
  Floats factor;
  Floats shift;
};

// A convolution with constant weights, whose result nothing else reads. Narrow floats are left
// alone: their weights could overflow or vanish once scaled.
std::optional<NodeRef> foldable_convolution(const Rewriter& b, const Value& value) {
  auto conv = b.sole_producer(value, op::Conv);
  if (!conv) conv = b.sole_producer(value, op::ConvTranspose);
  if (!conv || size_of(value.dtype()) < 4 || !value.dim(1).is_constant()) return std::nullopt;
  const Tensor* weights = known_value(conv->input(1));
  const Value bias = conv->input(2);
  if (!weights || weights->size() == 0 || (bias && !known_value(bias))) return std::nullopt;
  return conv;
}

// The product is left to constant folding.
Value scale_weights(Builder& b, const NodeRef& conv, const Floats& factor) {
  const Value w = conv.input(1);
  if (std::ranges::all_of(factor, [](double f) { return f == 1; })) return w;
  const int64_t channels = std::ssize(factor);
  if (conv.is(op::Conv)) {
    Shape shape(w.rank(), 1);
    shape[0] = channels;
    return b.mul(w, Operand::numbers(Tensor(shape, factor)));
  }
  // ConvTranspose's weights are [C, M / groups, ...], with each group's rows together.
  const int64_t groups = conv.attrs()[attr::group];
  const Value grouped = b.reshape(w, {groups, w.dim(0) / groups, w.dim(1), -1});
  const Tensor by_group({groups, 1, channels / groups, 1}, factor);
  return reshape_to(b, b.mul(grouped, Operand::numbers(by_group)), w.shape());
}

Replacement fold_channel_map(Builder& b, const NodeRef& conv, const ChannelMap& map) {
  const size_t channels = map.factor.size();
  Floats bias = conv.input(2) ? known_floats(conv.input(2)) : Floats(channels, 0.0);
  for (size_t m = 0; m < channels; ++m) {
    bias[m] = bias[m] * map.factor[m] + map.shift[m];
    // This also catches an infinite factor, which does not distribute over a sum.
    if (!std::isfinite(bias[m])) return std::nullopt;
  }
  const Value x = conv.input(0);
  const Value new_bias = b.constant(Tensor({std::ssize(bias)}, bias).astype(x.dtype()));
  return copy_node(b, node_of(conv), {x, scale_weights(b, conv, map.factor), new_bias});
}

// (y - mean) * scale / sqrt(variance + epsilon) + bias is a ChannelMap.
Replacement fold_batch_norm(Rewriter& b, const NodeRef& norm) {
  if (norm.attrs()[attr::training_mode] || norm.outputs().size() > 1) return std::nullopt;
  const auto conv = foldable_convolution(b, norm.input(0));
  if (!conv) return std::nullopt;
  for (int i = 1; i <= 4; ++i) {
    if (norm.input(i).shape() != Dims{conv->output().dim(1)}) return std::nullopt;
  }
  ChannelMap map{known_floats(norm.input(1)), known_floats(norm.input(2))};
  const Floats mean = known_floats(norm.input(3));
  const Floats variance = known_floats(norm.input(4));
  for (size_t m = 0; m < mean.size(); ++m) {
    map.factor[m] /= std::sqrt(variance[m] + norm.attrs()[attr::epsilon]);
    map.shift[m] -= mean[m] * map.factor[m];
  }
  return fold_channel_map(b, *conv, map);
}

// A number for each channel of y, if the constant varies along no other axis when they broadcast.
std::optional<Floats> per_channel(const Value& constant, const Value& y) {
  const Tensor* tensor = known_value(constant);
  if (!tensor || tensor->rank() > y.rank()) return std::nullopt;
  const int64_t channels = y.dim(1).value();
  if (tensor->size() == 1) return Floats(channels, known_floats(constant)[0]);
  const int axis = tensor->rank() - y.rank() + 1;
  if (axis < 0 || tensor->size() != channels || tensor->dim(axis) != channels) return std::nullopt;
  return known_floats(constant);
}

Replacement fold_channel_arithmetic(Rewriter& b, const NodeRef& node) {
  for (const auto& [y, constant] : both_orders(node)) {
    const auto conv = foldable_convolution(b, y);
    if (auto numbers = conv ? per_channel(constant, y) : std::nullopt) {
      for (double& number : *numbers) {
        if (node.is(op::Sub)) number = -number;
        if (node.is(op::Div)) number = 1 / number;
      }
      ChannelMap map{Floats(numbers->size(), 1.0), Floats(numbers->size(), 0.0)};
      (is_any_of(node, {op::Mul, op::Div}) ? map.factor : map.shift) = *numbers;
      return fold_channel_map(b, *conv, map);
    }
    if (is_any_of(node, {op::Sub, op::Div})) break;
  }
  return std::nullopt;
}

// Conv(Pad(x, zeros)) -> Conv(x) with larger pads. Not so for pooling, which ignores its padding.
Replacement fold_pad(Rewriter& b, const NodeRef& conv) {
  const auto pad = producer(conv.input(0), op::Pad);
  if (!pad || pad->attrs()[attr::mode] != "constant") return std::nullopt;
  if (pad->input(2) && known_scalar(pad->input(2)) != 0) return std::nullopt;
  const std::string& auto_pad = conv.attrs()[attr::auto_pad];
  if (auto_pad != "NOTSET" && auto_pad != "VALID") return std::nullopt;

  const int rank = pad->output().rank();
  const int spatial = conv.output().rank() - 2;
  Ints axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  if (pad->input(3)) axes = normalize_axes(known_ints(pad->input(3)), rank);
  const Ints added = known_ints(pad->input(1));
  Ints pads(2 * spatial, 0);
  if (auto_pad == "NOTSET") pads = conv.attrs().ints_or(attr::pads, pads);
  if (added.size() != 2 * axes.size() || std::ssize(pads) != 2 * (rank - 2)) return std::nullopt;

  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t before = added[i];
    const int64_t after = added[axes.size() + i];
    if (before == 0 && after == 0) continue;
    if (before < 0 || after < 0 || axes[i] < 2) return std::nullopt;
    pads[axes[i] - 2] += before;
    pads[spatial + axes[i] - 2] += after;
  }
  Attributes attrs = conv.attrs();
  attrs.set(attr::pads, pads).set(attr::auto_pad, "NOTSET");
  return b.op(op::Conv, {pad->input(0), conv.input(1), conv.input(2)}, attrs,
              {.name = node_of(conv).name});
}

}  // namespace

void add_convolution_patterns(PatternSet& set) {
  set.push_back({"fold-batch-norm", {op::BatchNormalization}, fold_batch_norm});
  set.push_back(
      {"fold-channel-arithmetic", {op::Add, op::Sub, op::Mul, op::Div}, fold_channel_arithmetic});
  set.push_back({"fold-pad", {op::Conv}, fold_pad});
}

}  // namespace plait
