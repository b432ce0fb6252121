#include "training/combiner.h"

#include <algorithm>

#include "autodiff/bodies.h"
#include "builder/scope.h"
#include "runtime/op_handles.h"

namespace plait {
namespace {

int64_t bytes_of(const Value& weight) {
  return product(to_shape(weight.shape())) * size_of(weight.dtype());
}

// The last bucket overlaps nothing, so it should be a small part; but each costs a latency.
int64_t bucket_bytes(const std::vector<Value>& weights) {
  constexpr int64_t kParts = 16, kLeast = 256 << 10, kMost = 32 << 20;
  int64_t total = 0;
  for (const Value& weight : weights) total += bytes_of(weight);
  return std::clamp(total / kParts, kLeast, kMost);
}

}  // namespace

Combiner::Combiner(Builder& b, distributed::Exchange& exchange, std::vector<Value> weights,
                   const Value& samples, bool sends_bfloat16)
    : b_(b),
      exchange_(exchange),
      weights_(std::move(weights)),
      sends_bfloat16_(sends_bfloat16),
      bucket_bytes_(bucket_bytes(weights_)),
      shards_(weights_.size()) {
  const Results results = add(exchange.ops().share, {samples});
  share_ = results[0];
  token_ = results[1];
}

Results Combiner::add(const Op& op, const std::vector<Value>& inputs, const Attributes& attrs) {
  return Scope::of(b_).add(op, inputs, attrs);
}

Value Combiner::weighted(const Value& x) {
  // Selected rather than multiplied away, since a mean of no samples is NaN.
  return b_.where(b_.greater(share_, 0), x * as_type(b_, share_, x.dtype()), 0);
}

void Combiner::send(size_t weight, const Value& gradient) {
  const bool has_other_type =
      !filling_.weights.empty() && weights_[filling_.weights[0]].dtype() != gradient.dtype();
  if (has_other_type) dispatch_bucket();
  filling_.weights.push_back(weight);
  filling_.gradients.push_back(sends_bfloat16_ ? b_.cast(gradient, DType::BFloat16) : gradient);
  filling_.bytes += bytes_of(weights_[weight]);
  if (++gradients_taken_ == weights_.size() || filling_.bytes >= bucket_bytes_) dispatch_bucket();
}

void Combiner::dispatch_bucket() {
  const Bucket& bucket = sent_.emplace_back(std::exchange(filling_, {}));
  std::vector<Shape> shapes;
  for (const size_t weight : bucket.weights) shapes.push_back(to_shape(weights_[weight].shape()));
  const int number = exchange_.add_bucket(std::move(shapes), weights_[bucket.weights[0]].dtype(),
                                          bucket.gradients[0].dtype());
  for (int i = 0; i < std::ssize(bucket.weights); ++i) {
    shards_[bucket.weights[i]] = exchange_.bucket(number).shard(i);
  }
  token_ = add(exchange_.ops().send, joined({token_}, bucket.gradients), {{attr::bucket, number}});
}

Value Combiner::whole_loss(const Value& loss) {
  const Results results = add(exchange_.ops().verdict, {token_, as_type(b_, loss, DType::Float64)});
  token_ = results[1];
  return as_type(b_, results[0], loss.dtype());
}

std::vector<Value> Combiner::gradients() {
  std::vector<Value> gradients(weights_.size());
  for (size_t number = 0; number < sent_.size(); ++number) {
    const Results received = add(exchange_.ops().receive, {token_}, {{attr::bucket, number}});
    for (size_t i = 0; i < received.size(); ++i) {
      const size_t weight = sent_[number].weights[i];
      gradients[weight] = as_type(b_, received[i], weights_[weight].dtype());
    }
  }
  return gradients;
}

std::vector<Value> Combiner::sums(const std::vector<Value>& terms) {
  if (terms.empty()) return {};
  const Results results = add(exchange_.ops().sum, joined({token_}, terms));
  token_ = results[0];
  return {results.begin() + 1, results.end()};
}

std::vector<Value> Combiner::gathered(const std::vector<Value>& shards) {
  std::vector<Value> updated(weights_.size());
  for (size_t number = 0; number < sent_.size(); ++number) {
    const std::vector<size_t>& members = sent_[number].weights;
    std::vector<Value> inputs;
    for (const size_t weight : members) inputs.push_back(weights_[weight]);
    for (const size_t weight : members) inputs.push_back(shards[weight]);
    inputs.push_back(token_);
    const Results results = add(exchange_.ops().gather, inputs, {{attr::bucket, number}});
    for (size_t i = 0; i < members.size(); ++i) updated[members[i]] = results[i];
  }
  return updated;
}

}  // namespace plait
