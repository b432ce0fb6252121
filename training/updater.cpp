#include "training/updater.h"

#include <limits>

#include "autodiff/bodies.h"
#include "builder/scope.h"

namespace plait {
namespace {

Value total(Builder& b, const Value& x) {
  return b.reduce_sum(x, {}, {.keepdims = false});
}

}  // namespace

Updater::Updater(Builder& b, const UpdateRule& rule, const TrainerOptions& options,
                 const std::vector<Value>& weights, Combiner* ranks)
    : b_(b),
      rule_(rule),
      options_(options),
      ranks_(ranks),
      rate_(b.input(kRateInput, DType::Float64, {})),
      update_(b.input(kUpdateInput, DType::Int64, {})) {
  if (accumulates()) updates_now_ = b.input(kUpdatesNowInput, DType::Bool, {});
  for (const Value& weight : weights) weights_.push_back({weight});
}

void Updater::add_gradient(size_t index, Value gradient) {
  Weight& weight = weights_[index];
  if (ranks_) gradient = ranks_->weighted(gradient);
  if (accumulates()) {
    weight.sum = state_like(weight.value, weight.value, "accumulated");
    layout_.sums.push_back(weight.sum.name());
    gradient = weight.sum + gradient / options_.accumulate;
  }
  weight.gradient = gradient;
  if (ranks_) ranks_->send(index, gradient);
}

void Updater::add_statistic(const Value& statistic, const Value& updated) {
  const Value converted = as_type(b_, updated, statistic.dtype());
  statistics_.push_back(statistic);
  new_statistics_.push_back(ranks_ ? ranks_->weighted(converted) : converted);
}

StateLayout Updater::finish(const Value& loss) {
  if (ranks_) new_statistics_ = ranks_->sums(new_statistics_);
  prepare_tensors();
  const Value norms = checked_norms(loss);
  const Value finite = b_.less(total(b_, norms), std::numeric_limits<double>::infinity());
  Scope::of(b_).add_output("", norms);
  Scope::of(b_).add_output("", finite);

  const Value scale = clipping_scale(norms);
  update_weights(scale, accumulates() ? b_.logical_and(finite, updates_now_) : finite);
  if (accumulates()) {
    for (const Weight& weight : weights_) {
      const Value carried = b_.where(updates_now_, 0, weight.gradient);
      replace(weight.sum, b_.where(finite, carried, weight.sum));
    }
  }
  for (size_t i = 0; i < statistics_.size(); ++i) {
    replace(statistics_[i], b_.where(finite, new_statistics_[i], statistics_[i]));
  }
  return layout_;
}

Value Updater::state_like(const Value& tensor, const Value& weight, const std::string& role) {
  return b_.input(message("plait.{}.{}", role, weight.name()), tensor.type());
}

void Updater::prepare_tensors() {
  const std::vector<Value> combined = ranks_ ? ranks_->gradients() : std::vector<Value>();
  for (size_t i = 0; i < weights_.size(); ++i) {
    Weight& weight = weights_[i];
    Value updated = weight.value;
    if (is_sharded()) {
      const distributed::Range range = ranks_->shard(i);
      const Value flat = reshape_to(b_, updated, {product(updated.shape())});
      updated = b_.slice(flat, {range.begin}, {range.end});
    }
    weight.tensors = {updated};
    for (const std::string& slot : rule_.slots) {
      const Value& state = weight.tensors.emplace_back(state_like(updated, weight.value, slot));
      if (!is_sharded()) continue;
      layout_.shards[state.name()] = {to_shape(weight.value.shape()), ranks_->shard(i)};
    }
    weight.tensors.push_back(ranks_ ? combined[i] : weight.gradient);
  }
}

// The same on every rank, so that all of them refuse a step or none does.
Value Updater::checked_norms(const Value& loss) {
  std::vector<Value> gradients, own_gradients;
  for (const Weight& weight : weights_) {
    gradients.push_back(weight.tensors.back());
    own_gradients.push_back(weight.gradient);
  }
  if (!ranks_) return b_.op(op::SquaredNorms, joined(joined({loss}, gradients), new_statistics_));

  Value norms = b_.op(op::SquaredNorms, gradients);
  if (is_sharded()) norms = ranks_->sums({norms})[0];
  if (accumulates()) {
    // Between updates no gradient travels, and the norms only have to show what is not finite.
    const Value own_norms = b_.op(op::SquaredNorms, own_gradients);
    norms = b_.where(updates_now_, norms, ranks_->sums({own_norms})[0]);
  }
  std::vector<Value> parts = {b_.op(op::SquaredNorms, {loss}), norms};
  if (!statistics_.empty()) parts.push_back(b_.op(op::SquaredNorms, new_statistics_));
  return b_.concat(parts, 0);
}

Value Updater::clipping_scale(const Value& norms) {
  if (!options_.clip_norm) return {};
  constexpr double kAgainstZero = 1e-6;
  const Value norm = b_.sqrt(total(b_, b_.slice(norms, {1}, {1 + std::ssize(weights_)})));
  return b_.min({*options_.clip_norm / (norm + kAgainstZero), 1});
}

std::vector<Value> Updater::rates(const Value& scale) {
  std::vector<Value> rates(weights_.size(), rate_);
  if (!rule_.uses_trust_ratio) return rates;
  std::vector<Value> norms;
  for (const Weight& weight : weights_) {
    norms.push_back(trust_norms(b_, rule_, weight.tensors, update_, scale));
  }
  if (is_sharded()) norms = ranks_->sums(norms);
  for (size_t i = 0; i < rates.size(); ++i) rates[i] = rate_ * trust_ratio(b_, norms[i]);
  return rates;
}

void Updater::update_weights(const Value& scale, const Value& apply) {
  const std::vector<Value> rates = this->rates(scale);
  std::vector<Value> new_weights;
  for (size_t i = 0; i < weights_.size(); ++i) {
    const std::vector<Value>& tensors = weights_[i].tensors;
    const Results updated =
        b_.op(rule_.op, joined(tensors, {rates[i], update_, scale, apply}), rule_.attrs);
    new_weights.push_back(updated[0]);
    for (size_t k = 1; k < updated.size(); ++k) replace(tensors[k], updated[k]);
  }
  if (is_sharded()) new_weights = ranks_->gathered(new_weights);
  for (size_t i = 0; i < weights_.size(); ++i) replace(weights_[i].value, new_weights[i]);
}

void Updater::replace(const Value& input, const Value& updated) {
  layout_.names.push_back(input.name());
  Scope::of(b_).add_output("", updated);
}

}  // namespace plait
