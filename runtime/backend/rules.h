// What a back end is made of: its kernels, and the rewrites that lead to them.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ir/kernel_context.h"
#include "runtime/backend/device.h"

namespace plait {

/// How a back end runs one op.
struct KernelRule {
  /// See Backend::kernel.
  using Maker = std::function<Kernel(const NodeRef&, std::vector<bool>& absorbed)>;
  using Condition = std::function<bool(const NodeRef&)>;

  KernelRule& only_if(Condition condition);
  /// A device's kernel reads these inputs on the host.
  KernelRule& on_host(std::initializer_list<int> inputs);
  KernelRule& unrecordable();

  std::string op;
  Maker make;
  /// Whether the kernel takes this node. If so, it is not decomposed.
  Condition accepts = nullptr;
  DeviceSupport support = {};
};

struct Rules {
  KernelRule& add(std::string op, Kernel kernel);
  KernelRule& add_maker(std::string op, KernelRule::Maker make);
  /// Null if no kernel takes the node.
  const KernelRule* find(const NodeRef& node) const;

  std::vector<KernelRule> kernels;
  /// These see the graph before its quantised weights are widened to floats.
  PatternSet opening;
  /// The kernels need these, so they run together with decomposition even without optimising.
  PatternSet preparations;
  /// These turn registered ops into fused ones. They run together with decomposition, so they see
  /// what a composite is made of too.
  PatternSet fusions;
  /// These fit the fused ops to a device's libraries, and so may undo part of a fusion.
  PatternSet adaptations;
  /// These run last, on what is left.
  PatternSet closing;
  /// The registered ops that `fusions` and `closing` take.
  Strings lowered_ops;
};

/// The cache of a Session's state takes its steps in any order, so this takes in their Transpose.
Pattern stored_cache_pattern();

/// For KernelRule::make, where the kernel needs nothing of the node beforehand.
inline auto always(Kernel kernel) {
  return [kernel = std::move(kernel)](const NodeRef&, std::vector<bool>&) { return kernel; };
}

/// The kernel's state for these shapes: made by `make` on the first run, and then kept.
template <class State, class Make>
State& state_for_shapes(KernelContext& c, const Make& make) {
  std::shared_ptr<void>& held = host_of(c).shape_state();
  if (!held) held = std::make_shared<State>(make());
  return *static_cast<State*>(held.get());
}

}  // namespace plait
