// Exporters copy each head of the keys and values for every query head that shares it. Attention
// takes them as they were, which spares a token's step a copy of the whole cache.
#include "builder/scope.h"
#include "ops/nn/fused_attention.h"
#include "patterns/groups.h"
#include "patterns/matching.h"

namespace plait {
namespace {

// x[:, [0, 0, 1, 1]]
Value before_gathering_heads(const NodeRef& gather) {
  const Value x = gather.input(0);
  const std::optional<Ints> heads = known_ints(gather.input(1));
  if (!heads || gather.input(1).rank() != 1 || !x.dim(1).is_constant() || x.dim(1) == 0 ||
      normalize_axis(gather.attrs()[attr::axis], 4) != 1)
    return {};
  const int64_t copies = std::ssize(*heads) / x.dim(1).value();
  if (copies * x.dim(1).value() != std::ssize(*heads)) return {};
  for (int64_t i = 0; i < std::ssize(*heads); ++i) {
    if ((*heads)[i] != i / copies) return {};
  }
  return x;
}

// [samples, heads, 1, tokens, depth] is widened along its third axis, which then joins the second.
Value before_spreading_heads(Rewriter& b, const NodeRef& reshape) {
  const Value wide = reshape.input(0);
  const std::optional<NodeRef> spread = b.used_once(wide) ? producer(wide) : std::nullopt;
  if (!spread || !is_any_of(*spread, {op::Expand, op::Tile}) || wide.rank() != 5) return {};
  const Value x = spread->input(0);
  const Dims joined = {wide.dim(0), wide.dim(1) * wide.dim(2), wide.dim(3), wide.dim(4)};
  const Dims narrow = {wide.dim(0), wide.dim(1), 1, wide.dim(3), wide.dim(4)};
  if (reshape.output().shape() != joined || x.shape() != narrow) return {};
  return b.squeeze(x, {2});
}

Value before_repeating_heads(Rewriter& b, const Value& x) {
  if (x.rank() != 4) return {};
  if (const auto gather = b.sole_producer(x, op::Gather)) return before_gathering_heads(*gather);
  const auto reshape = b.sole_producer(x, op::Reshape);
  return reshape ? before_spreading_heads(b, *reshape) : Value();
}

Replacement share_repeated_heads(Rewriter& b, const NodeRef& node) {
  using attention::K, attention::Q, attention::V;
  std::vector<Value> inputs = node.inputs();
  if (inputs[Q].rank() != 4 || !inputs[Q].dim(1).is_constant() || inputs[Q].dim(1) == 0)
    return std::nullopt;
  for (const int i : {K, V}) {
    inputs[i] = before_repeating_heads(b, node.input(i));
    if (!inputs[i] || node.input(i).dim(1) != inputs[Q].dim(1)) return std::nullopt;
  }
  if (inputs[K].dim(1) != inputs[V].dim(1)) return std::nullopt;
  return Scope::of(b).add(op_of(node), inputs, Attributes(node.attrs()).set(attr::grouped, true),
                          {.name = node_of(node).name});
}

}  // namespace

void add_repeated_head_patterns(PatternSet& set) {
  set.push_back({"share-repeated-heads", {op::FusedAttention}, share_repeated_heads});
}

}  // namespace plait
