#include "patterns/rotation.h"

#include "patterns/matching.h"

namespace plait {
namespace {

bool is_last_axis(int64_t axis, const Value& x) {
  return normalize_axis(axis, x.rank()) == x.rank() - 1;
}

// Whether `part` is half of the features of x: those from `first` on, `step` apart.
bool is_half_of(const Value& part, const Value& x, int64_t first, int64_t step) {
  const std::optional<NodeRef> node = producer(part);
  if (!node || node->input(0) != x || part.dim(-1) * 2 != x.dim(-1)) return false;
  if (node->is(op::Split))
    return step == 1 && part == node->output(first > 0) && node->output_count() == 2;
  if (!node->is(op::Slice) || !node->input(3)) return false;
  const Ints starts = known_ints(node->input(1)), axes = known_ints(node->input(3));
  const Ints steps = node->input(4) ? known_ints(node->input(4)) : Ints{1};
  return starts == Ints{first} && steps == Ints{step} && is_last_axis(axes[0], x);
}

// Whether the value is turned(x): the halves joined, or the even and odd features stacked.
bool is_turned(Value value, const Value& x, bool interleaved) {
  if (interleaved) {
    const std::optional<NodeRef> reshape = producer(value, op::Reshape);
    if (!reshape || value.shape() != x.shape()) return false;
    value = reshape->input(0);
  }
  const std::optional<NodeRef> concat = producer(value, op::Concat);
  if (!concat || concat->input_count() != 2 || !is_last_axis(concat->attrs()[attr::axis], value))
    return false;
  Value parts[] = {concat->input(0), concat->input(1)};
  for (Value& part : parts) {
    if (!interleaved) break;
    const std::optional<NodeRef> unsqueeze = producer(part);
    if (!unsqueeze || !is_any_of(*unsqueeze, {op::Unsqueeze, op::Reshape}) || part.dim(-1) != 1)
      return false;
    part = unsqueeze->input(0);
  }
  const std::optional<NodeRef> negation = producer(parts[0], op::Neg);
  const int64_t second = interleaved ? 1 : x.dim(-1).value() / 2, step = interleaved ? 2 : 1;
  return negation && is_half_of(negation->input(0), x, second, step) &&
         is_half_of(parts[1], x, 0, step);
}

}  // namespace

std::optional<SpelledRotation> match_rotation(const Rewriter& b, const NodeRef& add) {
  for (const auto& [first, second] : both_orders(add)) {
    const auto straight = b.sole_producer(first, op::Mul),
               across = b.sole_producer(second, op::Mul);
    if (!straight || !across) break;
    for (const auto& [x, cos] : both_orders(*straight)) {
      for (const auto& [turned, sin] : both_orders(*across)) {
        if (x.rank() == 0 || cos.rank() == 0 || cos.shape() != sin.shape()) continue;
        if (!x.dim(-1).is_constant() || x.dim(-1) == 0 || cos.dim(-1) != x.dim(-1)) continue;
        for (const bool interleaved : {false, true}) {
          if (is_turned(turned, x, interleaved)) return SpelledRotation{x, cos, sin, interleaved};
        }
      }
    }
  }
  return std::nullopt;
}

}  // namespace plait
