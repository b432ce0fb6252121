// PopART's losses, and its CTC decoder.
#include <array>

#include "ops/graphcore/families.h"
#include "ops/nn/ctc.h"

namespace plait {
namespace {

std::string reduction_of(const Attributes& attrs) {
  constexpr std::array kNames{"sum", "mean", "none"};
  return kNames[choice(attrs, attr::reduction, {"Sum", "Mean", "None"})];
}

Results identity_loss(Builder& b, const OpCall& c) {
  const Value x = c.input(0);
  const Value summable = is_float(x.dtype()) ? x : b.cast(x, DType::Float64);
  return as_type(b, b.identity_loss(summable, {.reduction = reduction_of(c.attrs)}), x.dtype());
}

Results l1_loss(Builder& b, const OpCall& c) {
  return b.l1_loss(c.input(0),
                   {.scale = c.attrs[attr::lambda], .reduction = reduction_of(c.attrs)});
}

// FlooredLog is log(max(x, floor)), with the slope 1 / max(x, gradient_floor) even below the floor.
Results floored_log(Builder& b, const OpCall& c) {
  return b.log(b.max({c.input(0), c.attrs[attr::floor]}));
}

void floored_log_gradient(Builder& b, GradContext& g) {
  g.set(0, g.output_grad() / b.max({g.input(0), g.attrs()[attr::gradient_floor]}));
}

Results nll_loss(Builder& b, const OpCall& c) {
  constexpr double kHalfFloor = 6.104e-5;  // the least normal float16
  const DType dtype = c.input(0).dtype();
  Value scores = widen(b, c.input(0));
  if (!c.attrs[attr::inputIsLogProbability]) {
    const bool is_half = dtype == DType::Float16;
    scores = b.op(op::FlooredLog, {scores},
                  {{attr::floor, is_half ? kHalfFloor : 1e-7},
                   {attr::gradient_floor, is_half ? kHalfFloor : 1e-10}});
  }
  Attributes attrs{{attr::reduction, reduction_of(c.attrs)}, {attr::log_input, true}};
  if (const Attribute* ignored = c.attrs.find(attr::ignoreIndex))
    attrs.set(attr::ignore_index, *ignored);
  // A negative ignoreIndex matches the unsigned label with the same bits.
  const Value labels = c.input(1);
  const bool is_unsigned = labels.dtype() == DType::UInt32;
  const Value signed_labels = is_unsigned ? b.cast(labels, DType::Int32) : labels;
  return as_type(b, b.op(op::NLLLoss, {scores, signed_labels}, attrs), dtype);
}

// For each sample, a zero whose gradient is exp(x) in the steps that the sample has.
Value normalization_term(Builder& b, const Value& x, const Value& lengths) {
  const Value steps = b.unsqueeze(positions(b, x.dim(0)), {1});
  const Value is_used = b.unsqueeze(b.less(steps, as_type(b, lengths, DType::Int64)), {2});
  const Value mass =
      b.reduce_sum(b.exp(b.where(is_used, x, kLogZero)), {0, 2}, {.keepdims = false});
  return mass - b.stop_gradient(mass);
}

DType ctc_result_type(const Attributes& attrs, DType input) {
  const int64_t given = attrs[attr::outDataType];
  for (const DType dtype : {DType::Float16, DType::Float32, DType::Float64}) {
    if (given == static_cast<int64_t>(dtype)) return dtype;
  }
  require(given == 0, "outDataType needs to be a float type, got the type number {}", given);
  return input;
}

// As in PyTorch, the gradient is that of the scores under a LogSoftmax. Passing through the
// LogSoftmax leaves it as it is. PopART's files also name a second output, which nothing reads.
Results ctc_loss(Builder& b, const OpCall& c) {
  const Value x = widen(b, c.input(0));
  const Value losses = b.ctc_loss(x, c.input(1), c.input(2), c.input(3),
                                  {.blank = c.attrs[attr::blank], .reduction = "none"});
  const Value loss = reduce_ctc_losses(b, losses + normalization_term(b, x, c.input(2)), c.input(3),
                                       reduction_of(c.attrs), c.attrs[attr::zeroInfinity]);
  const DType dtype = ctc_result_type(c.attrs, c.input(0).dtype());
  return {as_type(b, loss, dtype), as_type(b, b.zeros_like(x), dtype)};
}

void ctc_shape(ShapeContext& c) {
  for (const int i : {0, 1}) c.set_dtype(i, ctc_result_type(c.attrs(), c.dtype(0)));
  const bool reduces = reduction_of(c.attrs()) != "none";
  if (reduces) c.set_shape(0, {});
  const Dims& shape = ctc_loss_input_shape(c);
  if (!reduces) c.set_shape(0, {shape[1]});
  c.set_shape(1, shape);
}

Results ctc_beam_search(Builder& b, const OpCall& c) {
  const Results found = b.op(op::CTCBeamSearch, c.inputs, c.attrs);
  return {found[0], b.cast(found[1], DType::UInt32), b.cast(found[2], DType::UInt32)};
}

}  // namespace

void register_graphcore_losses(OpRegistry& r) {
  r.define(op::graphcore::IdentityLoss).decompose(identity_loss);
  r.define(op::graphcore::L1).decompose(l1_loss);
  r.define(op::FlooredLog).decompose(floored_log).gradient(floored_log_gradient);
  r.define(op::graphcore::Nll).decompose(nll_loss);
  r.define(op::graphcore::Ctc).shape(ctc_shape).decompose(ctc_loss);
  r.define(op::graphcore::CtcBeamSearchDecoder)
      .decompose(ctc_beam_search)
      .no_gradient("it is a search, for inference");
}

}  // namespace plait
