#include "runtime/backend/rules.h"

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

}  // namespace plait
