#include "training/update_rule.h"

#include <cmath>

#include "op_handles.h"
#include "plait/op/node.h"

namespace plait {
namespace {

double non_negative(std::string_view name, double value) {
  require(std::isfinite(value) && value >= 0, "the optimizer's {} must be 0 or more, got {}", name,
          value);
  return value;
}

double fraction(std::string_view name, double value) {
  require(0 <= value && value < 1, "the optimizer's {} must be in [0, 1), got {}", name, value);
  return value;
}

UpdateRule rule_for(const SGD& sgd) {
  Attributes attrs{{attr::norm_coefficient, sgd.weight_decay}};
  require(!sgd.nesterov || (sgd.momentum > 0 && sgd.dampening == 0),
          "SGD's nesterov needs momentum, and no dampening");
  if (sgd.momentum == 0) return {"SGD", sgd.lr, op::SGDUpdate, attrs};
  attrs.set(attr::alpha, non_negative("momentum", sgd.momentum))
      .set(attr::beta, 1 - fraction("dampening", sgd.dampening))
      .set(attr::nesterov, sgd.nesterov);
  return {"SGD", sgd.lr, op::MomentumUpdate, attrs, {"velocity"}};
}

template <class Settings>
UpdateRule adam_rule(const std::string& name, const Settings& adam, AttributeName decay,
                     const std::string& epsilon_mode) {
  require(epsilon_mode == "pytorch" || epsilon_mode == "onnx",
          "the optimizer's epsilon_mode must be \"pytorch\" or \"onnx\", got \"{}\"", epsilon_mode);
  const Attributes attrs{{attr::alpha, fraction("betas", adam.betas[0])},
                         {attr::beta, fraction("betas", adam.betas[1])},
                         {attr::epsilon, non_negative("eps", adam.eps)},
                         {attr::epsilon_mode, epsilon_mode},
                         {decay, adam.weight_decay}};
  return {name, adam.lr, op::AdamUpdate, attrs, {"first_moment", "second_moment"}};
}

UpdateRule rule_for(const Adam& adam) {
  return adam_rule("Adam", adam, attr::norm_coefficient, adam.epsilon_mode);
}

UpdateRule rule_for(const AdamW& adam) {
  return adam_rule("AdamW", adam, attr::decoupled_weight_decay, adam.epsilon_mode);
}

UpdateRule rule_for(const LAMB& lamb) {
  UpdateRule rule = adam_rule("LAMB", lamb, attr::decoupled_weight_decay, "pytorch");
  rule.uses_trust_ratio = true;
  return rule;
}

UpdateRule rule_for(const Adagrad& adagrad) {
  const Attributes attrs{{attr::decay_factor, non_negative("lr_decay", adagrad.lr_decay)},
                         {attr::epsilon, non_negative("eps", adagrad.eps)},
                         {attr::norm_coefficient, adagrad.weight_decay}};
  return {"Adagrad", adagrad.lr, op::AdagradUpdate, attrs, {"sum_of_squares"}};
}

UpdateRule rule_for(const RMSProp& rms) {
  const Attributes attrs{{attr::alpha, fraction("alpha", rms.alpha)},
                         {attr::epsilon, non_negative("eps", rms.eps)},
                         {attr::momentum, non_negative("momentum", rms.momentum)},
                         {attr::centered, rms.centered},
                         {attr::norm_coefficient, rms.weight_decay}};
  return {"RMSProp", rms.lr, op::RMSPropUpdate, attrs, {"mean_square", "mean", "velocity"}};
}

}  // namespace

UpdateRule update_rule(const Optimizer& optimizer) {
  const auto checked_rule = [](const auto& settings) {
    non_negative("lr", settings.lr);
    non_negative("weight_decay", settings.weight_decay);
    return rule_for(settings);
  };
  return std::visit(checked_rule, optimizer);
}

Value trust_norms(Builder& b, const UpdateRule& rule, const std::vector<Value>& tensors,
                  const Value& step, const Value& scale) {
  // From zero and at a rate of -1, an update arrives at its own direction.
  const Value& x = tensors[0];
  Operands inputs = tensors;
  inputs[0] = b.zeros_like(x);
  inputs.insert(inputs.end(), {scalar(b, -1, DType::Float64), step, scale});
  const Value direction = b.op(rule.op, inputs, rule.attrs)[0];
  const Value update = direction + x * rule.attrs[attr::decoupled_weight_decay];
  return b.op(op::SquaredNorms, {x, update});
}

Value trust_ratio(Builder& b, const Value& norms) {
  const Value weight_norm = b.slice(norms, {0}, {1}), update_norm = b.slice(norms, {1}, {2});
  const Value both_positive = b.greater(b.min({weight_norm, update_norm}), 0);
  return b.where(both_positive, b.sqrt(weight_norm / update_norm), 1);
}

}  // namespace plait
