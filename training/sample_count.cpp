#include "training/sample_count.h"

#include <algorithm>

#include "builder/scope.h"
#include "plait/op/node.h"

namespace plait {
namespace {

// The node that makes the loss, but for changes of type and shape, constant factors, and the zero
// of a batch without labels.
std::optional<NodeRef> reduction_behind(const Value& loss) {
  const std::optional<NodeRef> node = producer(loss);
  if (!node) return std::nullopt;
  const bool scales = node->is(op::Mul) || node->is(op::Div);
  const bool passes_on = op_of(*node).has(Trait::View) || node->is(op::Cast) || node->is(op::Neg);
  if (passes_on || (scales && known_scalar(node->input(1))))
    return reduction_behind(node->input(0));
  if (node->is(op::Mul) && known_scalar(node->input(0))) return reduction_behind(node->input(1));
  if (node->is(op::Where) && known_scalar(node->input(1))) return reduction_behind(node->input(2));
  return node;
}

bool is_mean_over_labels(const NodeRef& node) {
  const bool takes_labels = node.is(op::SoftmaxCrossEntropyLoss) ||
                            node.is(op::NegativeLogLikelihoodLoss) || node.is(op::NLLLoss);
  return takes_labels && node.attrs()[attr::reduction] == "mean";
}

// The labels that are not ignored, each by the weight of its class.
Value count_labels(Builder& b, const NodeRef& loss) {
  const Value labels = b.reshape(as_type(b, loss.input(1), DType::Int64), {-1});
  const Value ignored = loss.attrs().has(attr::ignore_index)
                            ? b.equal(labels, loss.attrs()[attr::ignore_index])
                            : b.expand(Tensor::scalar(false), b.shape(labels));
  Value weights = scalar(b, 1, DType::Float64);
  if (loss.input(2)) {
    weights = b.gather(as_type(b, loss.input(2), DType::Float64), b.where(ignored, 0, labels));
  }
  return b.reduce_sum(b.where(ignored, 0, weights), {}, {.keepdims = false});
}

// The first size that the model leaves open, or else the first of all.
Dim batch_size(const std::vector<Value>& fed) {
  Dims sizes;
  for (const Value& input : fed) {
    const Fact& fact = fact_of(input);
    if (!fact.is_tensor() || !fact.shape) continue;
    sizes.insert(sizes.end(), fact.shape->begin(), fact.shape->end());
  }
  const auto open = std::ranges::find_if_not(sizes, &Dim::is_constant);
  if (open != sizes.end()) return *open;
  return sizes.empty() ? 1 : sizes[0];
}

}  // namespace

Value sample_count(Builder& b, const Value& loss, const std::vector<Value>& fed) {
  const std::optional<NodeRef> reduction = reduction_behind(loss);
  if (reduction && is_mean_over_labels(*reduction)) return count_labels(b, *reduction);
  if (reduction && reduction->is(op::ReduceMean) &&
      !fact_of(reduction->input(0)).has_static_shape()) {
    return b.cast(b.size(reduction->input(0)), DType::Float64);
  }
  return b.cast(Scope::of(b).dim_values({batch_size(fed)}, true), DType::Float64);
}

}  // namespace plait
