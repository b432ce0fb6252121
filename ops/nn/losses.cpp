// Losses that reduce a number for each sample: over class labels, and over plain values.
#include "ops/nn/losses.h"

#include "ops/nn/families.h"
#include "ops/nn/formulas.h"
#include "ops/tensor/graph_pieces.h"

namespace plait {
namespace {

enum Input { Scores, Labels, Weights };

Dims without_classes(Dims scores) {
  require(scores.size() >= 2, "the scores need a batch and classes, got shape {}", scores);
  scores.erase(scores.begin() + 1);
  return scores;
}

void loss_shape(ShapeContext& c) {
  const bool reduces = start_loss_shape(c);
  const Dims& scores = c.shape(Scores);
  const Dims samples = without_classes(scores);
  require_shape(c, Labels, "labels", samples);
  require_shape(c, Weights, "weights", {scores[1]});
  if (!reduces) c.set_shape(0, samples);
  c.set_shape(1, scores);
}

// GatherElements would count a negative label from the end. This puts it out of range instead.
Value without_wrapping(Builder& b, const Value& labels, const Value& classes) {
  return b.where(b.less(labels, 0), labels - classes, labels);
}

Results decompose_likelihood_loss(Builder& b, const OpCall& c) {
  // The reshape refuses too few labels at run time, which GatherElements would accept.
  const Dims samples = without_classes(c.input(Scores).shape());
  Value labels = reshape_to(b, as_type(b, c.input(Labels), DType::Int64), samples);
  Value ignored;
  if (c.attrs.has(attr::ignore_index)) {
    ignored = b.equal(labels, c.attrs[attr::ignore_index]);
    labels = b.where(ignored, 0, labels);
  }
  labels = without_wrapping(b, labels, size_along(b, c.input(Scores), 1));
  const Value picked = b.gather_elements(c.input(Scores), b.unsqueeze(labels, {1}), {.axis = 1});
  Value losses = -widen(b, b.squeeze(picked, {1}));
  // Selected rather than multiplied away, since an ignored sample's score may be infinite.
  if (ignored) losses = b.where(ignored, 0, losses);

  Value weights;
  if (c.input(Weights)) {
    weights = widen(b, b.gather(c.input(Weights), labels));
    losses = losses * weights;
  }
  if (ignored) weights = b.where(ignored, 0, weights ? weights : scalar(b, 1, losses.dtype()));

  const std::string& reduction = c.attrs[attr::reduction];
  const auto total = [&](const Value& x) { return b.reduce_sum(x, {}, {.keepdims = false}); };
  if (reduction == "sum") losses = total(losses);
  if (reduction == "mean") {
    losses = total(losses) / (weights ? total(weights) : b.cast(b.size(labels), losses.dtype()));
  }
  return as_type(b, losses, c.input(Scores).dtype());
}

Results decompose_cross_entropy_loss(Builder& b, const OpCall& c) {
  const DType dtype = c.input(Scores).dtype();
  const Value log_probabilities = b.log_softmax(widen(b, c.input(Scores)), {.axis = 1});
  const Value loss =
      b.op(op::NegativeLogLikelihoodLoss,
           {log_probabilities, c.input(Labels), widen(b, c.input(Weights))}, c.attrs);
  return {as_type(b, loss, dtype), as_type(b, log_probabilities, dtype)};
}

void plain_loss_shape(ShapeContext& c) {
  if (!start_loss_shape(c)) same_shape(c);
}

Value reduce_losses(Builder& b, const Value& losses, const Attributes& attrs) {
  const std::string& reduction = attrs[attr::reduction];
  if (reduction == "none") return b.identity(losses);
  return b.op(reduction == "sum" ? op::ReduceSum : op::ReduceMean, {losses},
              {{attr::keepdims, false}});
}

Results decompose_identity_loss(Builder& b, const OpCall& c) {
  return reduce_losses(b, c.input(0), c.attrs);
}

Results decompose_l1_loss(Builder& b, const OpCall& c) {
  const Value loss = reduce_losses(b, b.abs(widen(b, c.input(0))), c.attrs);
  return as_type(b, loss * c.attrs[attr::scale], c.input(0).dtype());
}

void nll_loss_shape(ShapeContext& c) {
  const bool reduces = start_loss_shape(c);
  Dims samples = c.shape(Scores);
  require(!samples.empty(), "the probabilities need an axis of classes, got a scalar");
  samples.pop_back();
  require(may_equal(c.shape(Labels), samples),
          "the labels need shape {} to fit the probabilities {}, got {}", samples, c.shape(Scores),
          c.shape(Labels));
  if (!reduces) c.set_shape(0, samples);
}

// The mean is over the samples that are not ignored, and is 0 if there are none.
Results decompose_nll_loss(Builder& b, const OpCall& c) {
  const Value labels = as_type(b, c.input(Labels), DType::Int64);
  const Value ignored = c.attrs.has(attr::ignore_index)
                            ? b.equal(labels, c.attrs[attr::ignore_index])
                            : b.expand(Tensor::scalar(false), b.shape(labels));
  const Value columns = without_wrapping(b, b.unsqueeze(b.where(ignored, 0, labels), {-1}),
                                         size_along(b, c.input(Scores), -1));
  Value picked =
      widen(b, b.squeeze(b.gather_elements(c.input(Scores), columns, {.axis = -1}), {-1}));
  // An ignored sample's probability may be 0, where the slope of the logarithm is infinite.
  if (!c.attrs[attr::log_input]) picked = b.log(b.where(ignored, 1, picked));
  Value loss = b.where(ignored, 0, -picked);

  const std::string& reduction = c.attrs[attr::reduction];
  const auto total = [&](const Value& x) { return b.reduce_sum(x, {}, {.keepdims = false}); };
  if (reduction != "none") loss = total(loss);
  if (reduction == "mean") {
    const Value count = total(b.cast(b.logical_not(ignored), DType::Int64));
    loss = loss / b.cast(b.max({count, 1}), loss.dtype());
  }
  return as_type(b, loss, c.input(Scores).dtype());
}

}  // namespace

bool start_loss_shape(ShapeContext& c) {
  choice(c.attrs(), attr::reduction, {"mean", "sum", "none"});
  const bool reduces = c.attrs()[attr::reduction] != "none";
  if (reduces) c.set_shape(0, {});
  return reduces;
}

void register_losses(OpRegistry& r) {
  r.define(op::IdentityLoss).shape(plain_loss_shape).decompose(decompose_identity_loss);
  r.define(op::L1Loss).shape(plain_loss_shape).decompose(decompose_l1_loss);
  r.define(op::NLLLoss).shape(nll_loss_shape).decompose(decompose_nll_loss);
  r.define(op::NegativeLogLikelihoodLoss).shape(loss_shape).decompose(decompose_likelihood_loss);
  r.define(op::SoftmaxCrossEntropyLoss).shape(loss_shape).decompose(decompose_cross_entropy_loss);
}

}  // namespace plait
