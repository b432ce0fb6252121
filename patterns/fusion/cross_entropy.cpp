#include "patterns/fusion/cross_entropy.h"

#include "patterns/fusion/fused_ops.h"
#include "patterns/matching.h"

namespace plait {

Pattern cross_entropy_fusion(CrossEntropyGradient add) {
  const auto fuse = [add](Rewriter& b, const NodeRef& node) -> Replacement {
    const std::optional<NodeRef> scatter = b.sole_producer(node.input(0), op::ScatterElements);
    if (!scatter || !all_ranked_floats(node) || uniform_value(scatter->input(0)) != 0)
      return std::nullopt;
    const Value y = node.input(1), labels = scatter->input(1);
    const auto is_along_last_axis = [&](const NodeRef& each) {
      return normalize_axis(each.attrs()[attr::axis], y.rank()) == y.rank() - 1;
    };
    if (!is_along_last_axis(node) || !is_along_last_axis(*scatter)) return std::nullopt;
    Dims picked = y.shape();
    picked.back() = 1;
    if (scatter->attrs()[attr::reduction] != "add" || labels.shape() != picked) return std::nullopt;
    return add(b, y, labels, scatter->input(2));
  };
  return {"fuse-cross-entropy", {op::LogSoftmaxGrad}, fuse};
}

}  // namespace plait
