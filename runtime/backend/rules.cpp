#include "runtime/backend/rules.h"

#include "builder/scope.h"
#include "patterns/fusion/fused_ops.h"
#include "runtime/op_handles.h"

namespace plait {

KernelRule& KernelRule::only_if(Condition condition) {
  accepts = std::move(condition);
  return *this;
}

KernelRule& KernelRule::on_host(std::initializer_list<int> inputs) {
  for (const int input : inputs) support.host_inputs |= uint64_t{1} << input;
  return *this;
}

KernelRule& KernelRule::unrecordable() {
  support.recordable = false;
  return *this;
}

KernelRule& Rules::add(std::string op, Kernel kernel) {
  return add_maker(std::move(op), always(std::move(kernel)));
}

KernelRule& Rules::add_maker(std::string op, KernelRule::Maker make) {
  return kernels.emplace_back(std::move(op), std::move(make));
}

const KernelRule* Rules::find(const NodeRef& node) const {
  const std::string& op = node.op_name();
  for (const KernelRule& rule : kernels) {
    if (rule.op == op && (!rule.accepts || rule.accepts(node))) return &rule;
  }
  return nullptr;
}

Pattern stored_cache_pattern() {
  const auto read_transposed_steps = [](Rewriter& b, const NodeRef& node) -> Replacement {
    Attributes attrs = node.attrs();
    std::vector<Value> inputs = node.inputs();
    const std::optional<Value> steps =
        absorb_transpose(inputs[1], attrs, attr::steps_order, inputs[1].rank());
    if (!steps) return std::nullopt;
    inputs[1] = *steps;
    return Scope::of(b).add(op_of(node), inputs, attrs);
  };
  return {"transposes-as-views", {op::WriteStoredCache}, read_transposed_steps};
}

}  // namespace plait
