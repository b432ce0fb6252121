#include "runtime/backend/placement.h"

#include <algorithm>

#include "builder/inference.h"
#include "builder/scope.h"
#include "ir/device_memory.h"
#include "ir/survey.h"
#include "runtime/backend/device.h"

namespace plait {
namespace {

bool fits_device(const Fact& fact) {
  return fact.is_tensor() && plait::fits_device(fact.dtype);
}

bool is_small(const Fact& fact) {
  return fact.has_static_shape() && provably_le(product(*fact.shape), kMaxTrackedElements);
}

bool reads_sizes(const Op& op) {
  return op.is(op::Shape) || op.is(op::Size) || op.is(op::DimValues);
}

bool is_control_flow(const Op& op) {
  return op.is(op::If) || op.is(op::Loop) || op.is(op::Scan) || op.is(op::Call);
}

// How many of its first inputs decide whether a body runs, and how often.
size_t condition_count(const Op& op) {
  if (op.is(op::Loop)) return 2;
  return op.is(op::If) ? 1 : 0;
}

NodePlacement all_on(Placement placement, NodeRole role, const Node& node) {
  return {role, std::vector(node.inputs.size(), placement), placement};
}

class DevicePlacer final : public Placer {
 public:
  DevicePlacer(const Graph& graph, const DeviceBackend& device);

  NodePlacement place(const NodeRef& node) override;
  Placement placement_of(ValueId value) const override { return placements_[value]; }

 private:
  NodePlacement placement_of_node(const NodeRef& node) const;
  NodePlacement place_view(const Node& node) const;
  NodePlacement place_control_flow(const Node& node) const;
  bool is_shape_arithmetic(const Node& node) const;

  const Graph& graph_;
  const DeviceBackend& device_;
  std::vector<Placement> placements_;
  /// The small values that follow from shapes and constants alone.
  std::vector<bool> is_size_;
};

DevicePlacer::DevicePlacer(const Graph& graph, const DeviceBackend& device)
    : graph_(graph),
      device_(device),
      placements_(graph.values.size(), Placement::Either),
      is_size_(graph.values.size()) {
  for (ValueId value = 0; value < std::ssize(placements_); ++value) {
    if (!is_constant(graph, value)) continue;
    placements_[value] = Placement::Host;
    is_size_[value] = is_small(graph.fact(value));
  }
  for (const Graph::Input& input : graph.inputs) {
    placements_[input.value] = Placement::Either;
    is_size_[input.value] = false;
  }
}

NodePlacement DevicePlacer::place(const NodeRef& ref) {
  const Node& node = node_of(ref);
  NodePlacement chosen = placement_of_node(ref);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] == kAbsent || node.op->reads_only_shape_of(i)) {
      chosen.inputs[i] = Placement::Either;
      continue;
    }
    // Containers and strings are on the host already.
    const Fact& fact = graph_.fact(node.inputs[i]);
    const bool is_container = fact.kind == Kind::Sequence || fact.kind == Kind::Map;
    if (is_container || fact.dtype == DType::String) chosen.inputs[i] = Placement::Either;
  }
  const bool views_size = node.op->has(Trait::View) && is_size_[node.inputs[0]];
  for (const ValueId output : node.outputs) {
    placements_[output] = chosen.outputs;
    is_size_[output] = views_size || chosen.role == NodeRole::ShapeArithmetic;
  }
  return chosen;
}

NodePlacement DevicePlacer::placement_of_node(const NodeRef& ref) const {
  const Node& node = node_of(ref);
  const Op& op = *node.op;
  if (op.has(Trait::View) && node.outputs.size() == 1) return place_view(node);
  if (is_control_flow(op)) return place_control_flow(node);
  if (is_shape_arithmetic(node)) return all_on(Placement::Host, NodeRole::ShapeArithmetic, node);

  if (const std::optional<DeviceSupport> support = device_.support(ref)) {
    NodePlacement placed = all_on(Placement::Device, NodeRole::BackendKernel, node);
    for (size_t i = 0; i < std::min<size_t>(node.inputs.size(), 64); ++i) {
      if (support->host_inputs >> i & 1) placed.inputs[i] = Placement::Host;
    }
    if (op.has(Trait::MakesOutputs)) placed.outputs = Placement::Either;
    placed.recordable = support->recordable;
    return placed;
  }
  const bool decomposes = op.decomposition && (!op.reference_kernel || plait::fits_device(ref));
  return decomposes ? all_on(Placement::Either, NodeRole::Passing, node)
                    : all_on(Placement::Host, NodeRole::HostOp, node);
}

NodePlacement DevicePlacer::place_view(const Node& node) const {
  const ValueId viewed = node.inputs[0];
  const Fact& fact = graph_.fact(viewed);
  // A weight goes to the device once, where a view of it would go there in each run.
  const bool is_weight = is_constant(graph_, viewed) && fits_device(fact) && !is_size_[viewed];
  NodePlacement placed = all_on(Placement::Host, NodeRole::Passing, node);
  placed.inputs[0] = is_weight ? Placement::Device : Placement::Either;
  placed.outputs = is_weight ? Placement::Device : placements_[viewed];
  return placed;
}

// What a body computes with goes to the device beforehand, rather than in each iteration. Counters
// stay where they are, and a body has its own copy of each constant that it captures.
NodePlacement DevicePlacer::place_control_flow(const Node& node) const {
  const size_t first_capture = node.inputs.size() - node.captures;
  NodePlacement placed = all_on(Placement::Either, NodeRole::Passing, node);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] == kAbsent) continue;
    const Fact& fact = graph_.fact(node.inputs[i]);
    const bool is_counter = !is_float(fact.dtype) && is_small(fact);
    if (i < std::min(condition_count(*node.op), first_capture)) {
      placed.inputs[i] = Placement::Host;
    } else if (fits_device(fact) && !is_counter && !(i >= first_capture && fact.value)) {
      placed.inputs[i] = Placement::Device;
    }
  }
  return placed;
}

bool DevicePlacer::is_shape_arithmetic(const Node& node) const {
  if (reads_sizes(*node.op)) return true;
  if (!can_evaluate(*node.op)) return false;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const ValueId input = node.inputs[i];
    if (input != kAbsent && !node.op->reads_only_shape_of(i) && !is_size_[input]) return false;
  }
  return std::ranges::all_of(node.outputs,
                             [&](ValueId output) { return is_small(graph_.fact(output)); });
}

}  // namespace

NodePlacement Placer::place(const NodeRef& node) {
  return {NodeRole::BackendKernel, std::vector(node.input_count(), Placement::Either),
          Placement::Host};
}

std::unique_ptr<Placer> DeviceBackend::placer(const Graph& graph) const {
  return std::make_unique<DevicePlacer>(graph, *this);
}

bool is_constant(const Graph& graph, ValueId value) {
  const int node = graph.values[value].producer;
  return graph.fact(value).value && (node == kNoNode || graph.nodes[node].op->is(op::Constant));
}

bool fits_device(const NodeRef& node) {
  const auto fits = [](const Value& value) { return !value || fits_device(fact_of(value)); };
  return std::ranges::all_of(node.inputs(), fits) && std::ranges::all_of(node.outputs(), fits);
}

std::vector<HostNode> host_nodes(const Graph& lowered, const DeviceBackend& device) {
  Builder holder;
  Scope& scope = Scope::of(holder);
  const Graph& graph = scope.graph = lowered;
  const std::vector<bool> live = live_nodes(graph);
  DevicePlacer placer(graph, device);
  std::vector<HostNode> found;
  for (int i = 0; i < std::ssize(live); ++i) {
    const Node& node = graph.nodes[i];
    if (!live[i] || node.op->is(op::Constant)) continue;
    const NodeRole role = placer.place(scope.node(i)).role;
    if (role == NodeRole::HostOp || role == NodeRole::ShapeArithmetic) {
      found.push_back({node.op->name(), node.name, role == NodeRole::ShapeArithmetic});
    }
    for (const Graph* body : bodies_of(node)) {
      std::ranges::move(host_nodes(*body, device), std::back_inserter(found));
    }
  }
  return found;
}

Strings host_ops(const DeviceBackend& device) {
  Strings names;
  for (const Op* op : registry().all()) {
    const bool computes = !op->has(Trait::View) && !is_control_flow(*op) && !reads_sizes(*op) &&
                          !op->is(op::Constant);
    if (computes && !op->decomposition && !device.has_kernel(*op)) names.push_back(op->name());
  }
  return names;
}

}  // namespace plait
