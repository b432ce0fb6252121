// Softmax(mask(q @ k^T)) @ v -> ScaledDotProductAttention.
#include <cmath>
#include <limits>

#include "patterns/groups.h"
#include "patterns/matching.h"

namespace plait {
namespace {

// How many nodes may lie between the first product and the softmax, or a scale and its product.
constexpr int kMaxSteps = 6;

// where(keep, scale * q @ k_transposed, fill) + bias.
struct Scores {
  Value q;
  Value k_transposed;
  double scale = 1;
  Value keep;
  double fill = -std::numeric_limits<double>::infinity();
  Value bias;
};

std::optional<NodeRef> producer_if_unshared(const Rewriter& b, const Value& value) {
  return b.used_once(value) ? producer(value) : std::nullopt;
}

std::optional<WithNumber> as_positive_scaling(const NodeRef& node) {
  auto scaling = as_scaling(node);
  if (!scaling || !std::isfinite(scaling->number) || scaling->number <= 0) return std::nullopt;
  return scaling;
}

// The operand without its constant factors, which go into `scale`. They may have been applied
// before the heads were split.
Value without_scaling(Rewriter& b, const Value& operand, double& scale, int steps = 0) {
  const auto node = producer_if_unshared(b, operand);
  if (!node || steps == kMaxSteps) return operand;
  if (const auto scaling = as_positive_scaling(*node)) {
    scale *= scaling->number;
    return without_scaling(b, scaling->value, scale, steps + 1);
  }
  if (!is_any_of(*node, {op::Transpose, op::Reshape})) return operand;
  const Value inner = without_scaling(b, node->input(0), scale, steps + 1);
  if (inner == node->input(0)) return operand;
  return with_input(b, *node, 0, inner);
}

std::optional<Scores> match_scores(Rewriter& b, const Value& value, int steps);

std::optional<Scores> match_biased_scores(Rewriter& b, const NodeRef& add, int steps) {
  for (const auto& [inner, bias] : both_orders(add)) {
    auto scores = match_scores(b, inner, steps);
    if (!scores) continue;
    // The sign of a zero score, which is all that adding 0 can change, is lost in the softmax.
    if (uniform_value(bias) == 0 && fact_of(inner).shape == add.output().shape()) return scores;
    scores->bias = scores->bias ? b.add(scores->bias, bias) : bias;
    return scores;
  }
  return std::nullopt;
}

std::optional<Scores> match_masked_scores(Rewriter& b, const NodeRef& where, int steps) {
  for (const int kept : {1, 2}) {
    const auto fill = number_beside(where.input(3 - kept), where.input(kept));
    auto scores = fill ? match_scores(b, where.input(kept), steps) : std::nullopt;
    if (!scores || (scores->keep && (scores->fill != *fill || scores->bias))) continue;
    const Value keep = kept == 1 ? where.input(0) : b.logical_not(where.input(0));
    // A score that is replaced loses its bias too.
    if (scores->bias) scores->bias = b.where(keep, scores->bias, 0);
    scores->keep = scores->keep ? b.logical_and(scores->keep, keep) : keep;
    scores->fill = *fill;
    return scores;
  }
  return std::nullopt;
}

std::optional<Scores> match_scores(Rewriter& b, const Value& value, int steps) {
  const auto node = producer_if_unshared(b, value);
  if (!node || steps == kMaxSteps) return std::nullopt;
  if (node->is(op::MatMul)) {
    if (node->input(0).rank() < 2 || node->input(1).rank() < 2) return std::nullopt;
    return Scores{node->input(0), node->input(1)};
  }
  if (node->is(op::Add)) return match_biased_scores(b, *node, steps + 1);
  if (node->is(op::Where)) return match_masked_scores(b, *node, steps + 1);

  const auto scaling = as_positive_scaling(*node);
  auto scores = scaling ? match_scores(b, scaling->value, steps + 1) : std::nullopt;
  if (!scores) return std::nullopt;
  scores->scale *= scaling->number;
  scores->fill *= scaling->number;
  if (scores->bias) scores->bias = b.mul(scores->bias, scaling->number);
  return scores;
}

// p, if the value is Where(IsNaN(p), 0, p) and nothing else reads p.
Value match_nan_guard(const Rewriter& b, const Value& value) {
  const auto where = b.sole_producer(value, op::Where);
  const auto is_nan = where ? b.sole_producer(where->input(0), op::IsNaN) : std::nullopt;
  if (!is_nan) return {};
  const Value p = is_nan->input(0);
  const bool matches = p == where->input(2) && number_beside(where->input(1), p) == 0;
  return matches && b.uses(p) == 2 ? p : Value();
}

// Models in a narrow float take the softmax in float32, as the fused op does anyway.
Value before_cast(const Rewriter& b, const Value& value, DType from) {
  const auto cast = b.sole_producer(value, op::Cast);
  return cast && cast->input(0).dtype() == from ? cast->input(0) : value;
}

Replacement recognize_attention(Rewriter& b, const NodeRef& matmul) {
  const Value v = matmul.input(1);
  const bool is_narrow = size_of(v.dtype()) < 4;
  Value p = is_narrow ? before_cast(b, matmul.input(0), DType::Float32) : matmul.input(0);
  const Value guarded = match_nan_guard(b, p);
  const auto softmax = guarded ? producer(guarded, op::Softmax) : b.sole_producer(p, op::Softmax);
  if (!softmax || v.rank() < 2 || matmul.output().rank() < 2) return std::nullopt;
  if (normalize_axis(softmax->attrs()[attr::axis], p.rank()) != p.rank() - 1) return std::nullopt;

  const Value logits = is_narrow ? before_cast(b, softmax->input(0), v.dtype()) : softmax->input(0);
  auto scores = logits.dtype() == v.dtype() ? match_scores(b, logits, 0) : std::nullopt;
  if (!scores) return std::nullopt;
  // A mask that spreads one query or one key over many makes this something else.
  if (scores->q.dim(-2) == 1 && p.dim(-2).is_constant() && p.dim(-2) != 1) return std::nullopt;
  if (scores->k_transposed.dim(-1) == 1 && v.dim(-2) != 1) return std::nullopt;

  const Value q = without_scaling(b, scores->q, scores->scale);
  const Value k = transpose_matrices(b, without_scaling(b, scores->k_transposed, scores->scale));
  return b.scaled_dot_product_attention(
      q, k, v, scores->bias, scores->keep,
      {.scale = scores->scale, .fill = scores->fill, .nan_to_zero = static_cast<bool>(guarded)});
}

}  // namespace

void add_attention_patterns(PatternSet& set) {
  set.push_back({"recognize-attention", {op::MatMul}, recognize_attention});
}

}  // namespace plait
