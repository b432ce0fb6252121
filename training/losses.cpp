#include "training/losses.h"

#include <algorithm>
#include <set>

#include "autodiff/parameters.h"
#include "builder/scope.h"
#include "ir/convert.h"
#include "ir/dims.h"
#include "ops/tensor/graph_pieces.h"
#include "training/final_activation.h"

namespace plait {
namespace {

Value predictions_named(Builder& b, const std::string& name) {
  const Value value = b.value(name);
  require(fact_of(value).is_tensor() && is_float(value.dtype()),
          "the loss needs a tensor of floats, but '{}' is {}", name, value.type());
  return value;
}

// The model's value of that name, or a new input. Its sizes are tied to those of the other inputs
// wherever they follow from them, so a batch that does not match is refused by name.
Value targets_named(Builder& b, const std::string& name, const Value& predictions, Type type) {
  const Graph& graph = Scope::of(b).graph;
  if (graph.names.contains(name)) {
    require(origin_of(b.value(name)) != origin_of(predictions),
            "the targets cannot be named '{}': that is the model's own prediction, which the loss "
            "would compare with itself; give them another name",
            name);
    return b.value(name);
  }
  std::set<std::string> input_symbols;
  for (const Graph::Input& input : graph.inputs) {
    if (input.fallback) continue;
    for (const Dim& dim : graph.fact(input.value).shape.value_or(Dims{})) {
      if (const std::string* symbol = symbol_name(dim)) input_symbols.insert(*symbol);
    }
  }
  const auto is_fed = [&](const std::string& symbol) { return input_symbols.contains(symbol); };
  for (size_t axis = 0; type.shape && axis < type.shape->size(); ++axis) {
    Dim& dim = (*type.shape)[axis];
    if (!std::ranges::all_of(symbols_of(dim), is_fed)) dim = Dim::unknown();
  }
  return b.input(name, type);
}

Value wide(Builder& b, const Value& x) {
  return as_type(b, x, widened(x.dtype()));
}

// In a type that is wide enough to sum in, and in x's shape: targets must never broadcast.
Value targets_like(Builder& b, const std::string& name, const Value& x) {
  return reshape_like(b, as_type(b, targets_named(b, name, x, x.type()), widened(x.dtype())), x);
}

Value mean_of(Builder& b, const Value& x) {
  return b.reduce_mean(x, {}, {.keepdims = false});
}

// Logits whose softmax is the model's probabilities, scaled to sum to 1.
Value class_logits(Builder& b, const Value& predictions) {
  const FinalActivation activation = final_activation(b, predictions);
  const Value z = wide(b, activation.logits);
  return activation.kind == FinalActivation::Sigmoid ? -b.softplus(-z) : z;  // log sigmoid(z)
}

Value add_loss(Builder& b, const CrossEntropy& loss) {
  const Value predictions = predictions_named(b, loss.logits);
  require(has_rank(predictions), "CrossEntropy needs to know the rank of '{}'", loss.logits);
  const int axis = normalize_axis(loss.axis, predictions.rank());
  Value logits = class_logits(b, predictions);
  if (loss.soft_labels) {
    const Value shares = targets_like(b, loss.labels, predictions);
    // A class that is masked out has a logit of -inf, and a share of 0.
    const Value logs = b.where(b.equal(shares, 0), 0, b.log_softmax(logits, {.axis = axis}));
    return -mean_of(b, b.reduce_sum(shares * logs, {axis}));
  }
  Dims positions = predictions.shape();
  positions.erase(positions.begin() + axis);
  Value labels = targets_named(b, loss.labels, predictions, {DType::Int64, positions});
  if (axis != 1) {
    const Value classes_last = move_axis(b, logits, axis, logits.rank() - 1);
    logits = reshape_to(b, classes_last, {product(positions), logits.dim(axis)});
    labels = b.reshape(labels, {-1});
  }
  return b.softmax_cross_entropy_loss(logits, labels, {}, {.ignore_index = loss.ignore_index});
}

Value add_loss(Builder& b, const MeanSquaredError& loss) {
  const Value x = predictions_named(b, loss.predictions);
  const Value error = wide(b, x) - targets_like(b, loss.targets, x);
  return mean_of(b, error * error);
}

Value add_loss(Builder& b, const BinaryCrossEntropy& loss) {
  using enum FinalActivation::Kind;
  const Value predictions = predictions_named(b, loss.predictions);
  const Value target = targets_like(b, loss.targets, predictions);
  const auto [kind, logits] = final_activation(b, predictions);
  const Value z = wide(b, logits);
  if (kind == Sigmoid || (kind == None && loss.from_logits)) {
    return mean_of(b, b.softplus(z) - z * target);
  }
  const Value p = kind == None ? z : b.exp(z);
  // A probability of exactly 0 or 1 must not make the loss infinite.
  const auto floored_log = [&](const Value& x) { return b.log(b.clip(x, 1e-12)); };
  return -mean_of(b, target * floored_log(p) + (1 - target) * floored_log(1 - p));
}

Value add_loss(Builder& b, const std::string& name) {
  const Value loss = predictions_named(b, name);
  require(!has_rank(loss) || may_equal(loss.shape(), Dims(loss.rank(), 1)),
          "the loss must be one number, but '{}' is {}; reduce it, or attach a loss such as "
          "CrossEntropy",
          name, loss.type());
  return loss;
}

}  // namespace

std::string attach_loss(Builder& b, const Loss& loss) {
  const Value value = std::visit([&](const auto& kind) { return add_loss(b, kind); }, loss);
  if (const auto* name = std::get_if<std::string>(&loss)) return *name;
  const std::string name = unused_name(Scope::of(b).graph, "loss");
  b.name(name, value);
  return name;
}

}  // namespace plait
