// ConvTranspose with constant weights as an ordinary Conv, so that it runs channels-last too.
//
// Along an axis with stride s, output position q * s + r takes only the taps r, r + s, ..., from
// the inputs q, q - 1, ... So each remainder r has a shorter filter of its own, and the results for
// the s remainders are interleaved. With channels last, along the last axis, that is only a
// Reshape.
#include "ops/nn/window.h"
#include "patterns/fusion/channels_last.h"
#include "runtime/cpu/rules.h"

namespace plait::cpu {
namespace {

// From w [C, M, kernel...] to [strides... * M, C, taps...].
Value filters_by_remainder(Builder& b, const Value& w, const Ints& strides, const Ints& taps) {
  const int rank = static_cast<int>(strides.size());
  Ints order, spatial;
  Dims split{w.dim(0), w.dim(1)};
  for (int axis = 0; axis < rank; ++axis) {
    split.insert(split.end(), {taps[axis], strides[axis]});
    order.push_back(3 + 2 * axis);
    spatial.push_back(2 + axis);
  }
  order.insert(order.end(), {1, 0});
  for (int axis = 0; axis < rank; ++axis) order.push_back(2 + 2 * axis);
  const Value grouped = b.transpose(b.reshape(w, split), order);
  const Value filters =
      b.reshape(grouped, image_shape(w.dim(1) * product(strides), w.dim(0), to_dims(taps)));
  const Ints backwards(rank, -1);
  return b.slice(filters, backwards, Ints(rank, INT64_MIN), spatial, backwards);
}

// From [N, sizes..., strides... * M] to [N, sizes * strides..., M].
Value interleave(Builder& b, const Value& y, const Ints& strides) {
  const int rank = static_cast<int>(strides.size());
  const Dim filters = y.dim(-1) / product(strides);
  Dims split(y.shape().begin(), y.shape().end() - 1), joined{y.dim(0)};
  Ints order{0};
  for (int axis = 0; axis < rank; ++axis) {
    split.emplace_back(strides[axis]);
    joined.push_back(y.dim(1 + axis) * strides[axis]);
    order.insert(order.end(), {1 + axis, 1 + rank + axis});
  }
  split.push_back(filters);
  joined.push_back(filters);
  order.push_back(2 * rank + 1);
  return reshape_to(b, b.transpose(reshape_to(b, y, split), order), joined);
}

Replacement as_convolution(Rewriter& b, const NodeRef& node) {
  const Value x = node.input(0), w = node.input(1), bias = node.input(2);
  const bool constant = known_value(w) && known_value(w)->size() > 0;
  if (!all_ranked_floats(node) || !constant || node.attrs()[attr::group] != 1) return std::nullopt;
  const SymbolicWindow window = transposed_window(node.attrs(), x.shape(), w.shape());
  const int rank = window.rank();
  Ints taps, pads(2 * rank), starts, spatial;
  Dims ends;
  for (int axis = 0; axis < rank; ++axis) {
    const int64_t stride = window.strides[axis], kernel = window.kernel[axis].value();
    // Taps of zero would fill the filters up, and turn an infinite input into NaN.
    if (window.dilations[axis] != 1 || kernel % stride != 0) return std::nullopt;
    const int64_t cut_first = window.pads_begin[axis].value(),
                  cut_last = window.pads_end[axis].value();
    if (cut_first < 0 || cut_last < 0) return std::nullopt;
    taps.push_back(kernel / stride);
    // Whole positions that would be cut off are not computed, as far as padding can say so.
    pads[axis] = std::max<int64_t>(taps[axis] - 1 - cut_first / stride, 0);
    pads[rank + axis] = std::max<int64_t>(taps[axis] - 1 - cut_last / stride, 0);
    starts.push_back(cut_first - (taps[axis] - 1 - pads[axis]) * stride);
    ends.push_back(window.input[axis] + starts.back());
    spatial.push_back(1 + axis);
  }
  const Value biases = bias ? b.tile(bias, {product(window.strides)}) : Value();
  const Value y =
      b.conv(x, filters_by_remainder(b, w, window.strides, taps), biases, {.pads = pads});
  return to_channels_first(
      b, b.slice(interleave(b, to_channels_last(b, y), window.strides), starts, ends, spatial));
}

}  // namespace

void add_transposed_convolution(Rules& rules) {
  rules.fusions.push_back({"transposed-as-convolution", {op::ConvTranspose}, as_convolution});
}

}  // namespace plait::cpu
