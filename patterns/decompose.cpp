#include "patterns/patterns.h"

#include "builder/scope.h"
#include "ir/op.h"

namespace plait {

Pattern decomposing_pattern(std::function<bool(const NodeRef&)> wanted) {
  const auto decompose = [wanted = std::move(wanted)](Rewriter& b,
                                                      const NodeRef& node) -> Replacement {
    if (!op_of(node).decomposition || !wanted(node)) return std::nullopt;
    Results results = op_of(node).decomposition(b, node.call());
    results.resize(node_of(node).outputs.size());
    return results;
  };
  return {"decompose", {}, decompose};
}

}  // namespace plait
