// PopART's normalisations, its LSTM, and MultiConv.
#include "ops/contrib/pieces.h"
#include "ops/graphcore/families.h"

namespace plait {
namespace {

// Of each line along the axes.
struct Moments {
  Moments(Builder& b, const Value& x, const Ints& axes) {
    const Value kept_mean = b.reduce_mean(x, axes);
    const Value centred = x - kept_mean;
    mean = b.reshape(kept_mean, {-1});
    sum_of_squares = b.reshape(b.reduce_sum(centred * centred, axes), {-1});
  }

  Value mean;
  Value sum_of_squares;
};

Results group_normalization(Builder& b, const OpCall& c) {
  const Value x = c.input(0);
  const Value y = b.op(op::GroupNormalization, c.inputs, c.attrs);
  const int64_t groups = c.attrs[attr::num_groups];
  const Dims shape = x.shape();
  const Dim size = shape[1] / groups * product(std::span(shape).subspan(2));
  const Moments moments(b, reshape_to(b, widen(b, x), {shape[0] * groups, size}), {1});
  const Value variance = moments.sum_of_squares / size_as(b, size, moments.mean.dtype());
  const Value inverse_deviation = b.reciprocal(b.sqrt(variance + c.attrs[attr::epsilon]));
  return {y, as_type(b, moments.mean, x.dtype()), as_type(b, inverse_deviation, x.dtype())};
}

// With more than one output it trains. Its variance outputs are then unbiased.
Results batch_normalization(Builder& b, const OpCall& c) {
  const bool trains = c.output_count > 1;
  const Attributes attrs = Attributes(c.attrs).set(attr::training_mode, trains);
  const Value y = b.op(op::BatchNormalization, c.inputs, attrs, {.outputs = trains ? 3 : 1})[0];
  if (!trains) return y;
  const Value x = widen(b, c.input(0));
  const Ints axes = axes_but_channels(x.rank());
  Dim count = 1;
  for (const int64_t axis : axes) count = count * x.dim(axis);
  const Moments moments(b, x, axes);
  const Value variance = moments.sum_of_squares / size_as(b, max(count - 1, 1), x.dtype());

  const double momentum = c.attrs[attr::momentum];
  const DType dtype = c.input(3).dtype();
  const auto updated = [&](const Value& running, const Value& of_batch) {
    const Value kept = as_type(b, running, x.dtype()) * momentum;
    return as_type(b, kept + of_batch * (1 - momentum), dtype);
  };
  return {y, updated(c.input(3), moments.mean), updated(c.input(4), variance),
          as_type(b, moments.mean, dtype), as_type(b, variance, dtype)};
}

// From forget, input, candidate, output to ONNX's input, output, forget, candidate.
Value in_onnx_gate_order(Builder& b, const Value& gates) {
  return b.gather(gates, {1, 3, 0, 2});
}

void require_lstm_shape(const Value& input, std::string_view name, const Dims& needed) {
  require(!input || may_equal(input.shape(), needed), "{} needs shape {}, got {}", name, needed,
          input ? input.shape() : needed);
}

Results lstm(Builder& b, const OpCall& c) {
  const Value x = c.input(0), weights = c.input(1), biases = c.input(2), state = c.input(3);
  require_rank(x, "x", 3);
  require_rank(weights, "weights", 3);
  const Dim inputs = x.dim(2), hidden = weights.dim(2);
  require_lstm_shape(weights, "weights", {4, inputs + hidden, hidden});
  require_lstm_shape(biases, "biases", {4, hidden});
  require_lstm_shape(state, "state", {2, x.dim(1), hidden});

  const Value rows = b.transpose(in_onnx_gate_order(b, weights), Ints{0, 2, 1});
  const auto matrix = [&](const Dim& first, const Dim& count) {
    return reshape_to(b, slice_axis(b, rows, 2, first, first + count), {1, 4 * hidden, count});
  };
  const auto initial = [&](int i) { return state ? slice_axis(b, state, 0, i, i + 1) : Value(); };
  // ONNX has a second set of biases, for the recurrent weights.
  const Value bias =
      biases ? reshape_to(b, b.pad(in_onnx_gate_order(b, biases), {0, 0, 4, 0}), {1, 8 * hidden})
             : Value();
  const Results results = b.op(op::LSTM, {x, matrix(0, inputs), matrix(inputs, hidden), bias,
                                          Value(), initial(0), initial(1)});
  const bool whole = c.attrs[attr::output_full_sequence];
  return {whole ? b.squeeze(results[0], {1}) : b.squeeze(results[1], {0}),
          b.squeeze(results[2], {0})};
}

// An attribute of MultiConv, which holds the lists of all convolutions end to end.
class JoinedLists {
 public:
  JoinedLists(const Attributes& attrs, AttributeName name, int64_t fallback)
      : name_(name), values_(attrs.ints_or(name, {})), fallback_(fallback) {}

  Ints next(int64_t count) {
    if (values_.empty()) return Ints(count, fallback_);
    taken_ += count;
    require(taken_ <= std::ssize(values_), "{} {} is too short", name_, values_);
    return {values_.begin() + taken_ - count, values_.begin() + taken_};
  }

  void require_all_taken() const {
    require(taken_ == std::ssize(values_), "{} needs {} entries, got {}", name_, taken_, values_);
  }

 private:
  std::string_view name_;
  Ints values_;
  int64_t fallback_;
  int64_t taken_ = 0;
};

// Puts step - 1 zeros between neighbours along the axis.
Value spread(Builder& b, const Value& x, int64_t axis, int64_t step) {
  require(step >= 1, "inDilations need to be positive, got {}", step);
  if (step == 1) return x;
  Dims shape = x.shape();
  shape[axis] = shape[axis] * step;
  const Value padded = b.pad(b.unsqueeze(x, {axis + 1}), {0, step - 1}, {}, {axis + 1});
  return slice_axis(b, reshape_to(b, padded, shape), axis, 0, 1 - step);
}

int convolution_count(const Attributes& attrs, int64_t input_count) {
  const int64_t count = attrs[attr::numConvs];
  require(count >= 1 && count <= input_count &&
              (input_count == 2 * count || (input_count + 1) / 3 == count),
          "{} convolutions need 2 or 3 inputs each, got {} in all", count, input_count);
  return static_cast<int>(count);
}

// The inputs are x, w and a bias that may be absent for each convolution, or only each x and w.
Results multi_conv(Builder& b, const OpCall& c) {
  const int count = convolution_count(c.attrs, std::ssize(c.inputs));
  const int slots = std::ssize(c.inputs) == 2 * int64_t{count} ? 2 : 3;
  JoinedLists strides(c.attrs, attr::strides, 1), dilations(c.attrs, attr::dilations, 1);
  JoinedLists input_dilations(c.attrs, attr::inDilations, 1);
  JoinedLists pads(c.attrs, attr::pads, 0), output_pads(c.attrs, attr::outPads, 0);
  Results results;
  for (int i = 0; i < count; ++i) {
    Value x = c.input(slots * i);
    const Value w = c.input(slots * i + 1);
    require(x && w && x.rank() >= 3 && w.rank() == x.rank(),
            "convolution {} needs an x and a w of one rank, which is at least 3", i);
    const Shape channels = to_shape({x.dim(1), w.dim(1)});
    const Ints axes = axes_between(2, x.rank());
    const int64_t rank = std::ssize(axes);
    const Ints steps = input_dilations.next(rank);
    for (const int64_t axis : axes) x = spread(b, x, axis, steps[axis - 2]);
    const Value y = b.conv(x, w, slots == 3 ? c.input(slots * i + 2) : Value(),
                           {.strides = strides.next(rank),
                            .pads = pads.next(2 * rank),
                            .dilations = dilations.next(rank),
                            .group = channels[0] / std::max<int64_t>(channels[1], 1)});
    const Ints border = output_pads.next(2 * rank);
    results.push_back(border == Ints(2 * rank) ? y : b.pad(y, border, {}, axes));
  }
  for (const JoinedLists* lists : {&strides, &dilations, &input_dilations, &pads, &output_pads}) {
    lists->require_all_taken();
  }
  return results;
}

}  // namespace

void register_graphcore_layers(OpRegistry& r) {
  r.define(op::graphcore::GroupNormalization).decompose(group_normalization);
  r.define(op::graphcore::BatchNormalization).decompose(batch_normalization);
  r.define(op::graphcore::LSTM).decompose(lstm);
  r.define(op::graphcore::MultiConv)
      .output_count(
          [](const ShapeContext& c) { return convolution_count(c.attrs(), c.input_count()); })
      .decompose(multi_conv);
}

}  // namespace plait
