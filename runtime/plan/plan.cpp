#include "runtime/plan/plan.h"

#include <algorithm>
#include <numeric>

#include "base/memory.h"
#include "builder/scope.h"
#include "ir/kernel_context.h"
#include "plait/op/shape_context.h"
#include "runtime/execute/executor.h"
#include "runtime/plan/late_decomposition.h"

namespace plait {
namespace {

// The host keeps its copy of a constant up to this size, from which a binding may work out others.
constexpr int64_t kMaxKeptOnHost = 4096;

// For each value, how often it is an input of a live node or an output of the graph.
std::vector<int> count_readers(const Graph& graph, const std::vector<bool>& live) {
  std::vector<int> readers(graph.values.size());
  for (const Graph::Output& output : graph.outputs) ++readers[output.value];
  for (size_t i = 0; i < live.size(); ++i) {
    for (const ValueId input : graph.nodes[i].inputs) {
      if (live[i] && input != kAbsent) ++readers[input];
    }
  }
  return readers;
}

void forget_value(Graph& graph, ValueId id) {
  graph.values[id].fact.value.reset();
  if (const int node = graph.values[id].producer; node != kNoNode) graph.nodes[node].attrs = {};
}

Kernel reference_kernel_of(const Op& op) {
  return [&op](KernelContext& c) { run_reference(op, c); };
}

void decompose_late(Step& step, const NodeRef& node, std::shared_ptr<const Backend> backend) {
  step.kernel = late_decomposition(node, std::move(backend));
  step.makes_outputs = true;
  step.is_view = false;
}

const Op& transfer_op(Side to) {
  const auto define = [](std::string_view signature) {
    return Op(signature).shape([](ShapeContext& c) { c.output() = c.input(0); });
  };
  static const Op to_device = define("ToDevice<value>(x) -> y");
  static const Op to_host = define("ToHost<value>(x) -> y");
  return to == Side::Device ? to_device : to_host;
}

// The weights that are read where the model had them count as the Session's too.
void charge_for(const std::vector<Plan::Constant>& constants) {
  MemoryBudget* budget = MemoryBudget::current();
  for (const Plan::Constant& constant : constants) {
    const std::optional<Tensor>& value = constant.fact.value;
    if (budget && value) budget->charge(value->raw(), value->bytes());
  }
}

}  // namespace

// Adds each node's step on its side, after transfers of the inputs that lie on the other.
class Plan::DeviceSteps {
 public:
  DeviceSteps(Plan& plan, const Graph& graph)
      : plan_(plan), graph_(graph), chooser_(graph, *plan.device) {
    for (ValueId slot = 0; slot < plan.slot_count; ++slot)
      plan.sides.push_back(chooser_.side_of(slot));
  }

  /// Sets in `absorbed` the constants that the step does not need on the host.
  void add(const NodeRef& node, std::vector<bool>& absorbed) {
    const NodeSides chosen = chooser_.choose(node);
    const bool on_device = chosen.role == NodeRole::DeviceKernel;
    Kernel kernel = on_device ? plan_.device->kernel(node, absorbed) : nullptr;
    std::vector<ValueId> slots = node_of(node).inputs;
    for (size_t i = 0; i < slots.size(); ++i) {
      const bool is_weight = slots[i] != kAbsent && is_large_constant(slots[i]);
      if (!absorbed[i]) slots[i] = brought_to(chosen.inputs[i], slots[i]);
      absorbed[i] = is_weight && (absorbed[i] || chosen.inputs[i] == Side::Device);
    }

    Step& step = plan_.add_step(node, plan_.device);
    step.node.inputs = std::move(slots);
    step.recordable = chosen.recordable;
    for (const ValueId output : step.node.outputs) plan_.sides[output] = chosen.outputs;
    const bool passes = chosen.role == NodeRole::Passing;
    step.side = passes ? Side::Either : Side::Host;
    if (on_device) {
      step.side = Side::Device;
      step.kernel = std::move(kernel);
    } else if (passes && !step.is_view && op_of(node).decomposition) {
      decompose_late(step, node, plan_.device);
    } else {
      step.kernel = reference_kernel_of(op_of(node));
    }
  }

 private:
  bool is_stored(ValueId slot) const {
    return is_constant(graph_, slot) && !std::ranges::count(plan_.inputs, slot);
  }

  bool is_large_constant(ValueId slot) const {
    return is_stored(slot) && graph_.fact(slot).value->size() > kMaxKeptOnHost;
  }

  ValueId brought_to(Side side, ValueId slot) {
    if (side == Side::Either || plan_.sides[slot] == side) return slot;
    const auto [entry, is_new] = copies_.try_emplace({slot, side}, plan_.slot_count);
    const ValueId copy = entry->second;
    if (!is_new) return copy;
    ++plan_.slot_count;
    plan_.sides.push_back(side);
    if (is_stored(slot)) {
      Fact fact = graph_.fact(slot);
      Tensor uploaded = plan_.device->upload(*fact.value);
      if (is_large_constant(slot)) fact.value.reset();
      plan_.constants.push_back({copy, std::move(fact), std::move(uploaded)});
      return copy;
    }
    Step& step = plan_.steps.emplace_back();
    step.node = {&transfer_op(side), {slot}, {copy}};
    step.node.name = graph_.values[slot].name;
    step.time = static_cast<int>(plan_.steps.size()) - 1;
    step.output_names = {""};
    step.side = side;
    step.is_transfer = true;
    return copy;
  }

  Plan& plan_;
  const Graph& graph_;
  SideChooser chooser_;
  std::map<std::pair<ValueId, Side>, ValueId> copies_;
};

Plan::Plan(Graph lowered, const std::shared_ptr<const Backend>& backend)
    : device(std::dynamic_pointer_cast<const DeviceBackend>(backend)) {
  Builder holder;
  Scope& scope = Scope::of(holder);
  Graph& graph = scope.graph = std::move(lowered);
  slot_count = static_cast<int>(graph.values.size());
  for (const Graph::Input& input : graph.inputs) inputs.push_back(input.value);
  for (const Graph::Output& output : graph.outputs) {
    outputs.push_back(output.value);
    output_names.push_back(output.name);
  }

  const std::vector<bool> live = live_nodes(graph);
  std::vector<int> readers = count_readers(graph, live);
  std::vector<ValueId> constant_slots;
  for (ValueId id = 0; id < slot_count; ++id) {
    if (readers[id] && is_constant(graph, id) && !std::ranges::count(inputs, id))
      constant_slots.push_back(id);
  }

  std::optional<DeviceSteps> device_steps;
  if (device) device_steps.emplace(*this, graph);
  for (int i = 0; i < std::ssize(live); ++i) {
    const Node& node = graph.nodes[i];
    if (!live[i] || node.op->name() == "Constant") continue;
    std::vector<bool> absorbed(node.inputs.size());
    const NodeRef ref = scope.node(i);
    if (device) {
      device_steps->add(ref, absorbed);
    } else {
      Step& step = add_step(ref, backend);
      step.kernel = backend->kernel(ref, absorbed);
      if (!step.kernel && node.op->reference_kernel) step.kernel = reference_kernel_of(*node.op);
      if (!step.kernel) decompose_late(step, ref, backend);
    }
    // A weight is let go as soon as it is packed, so that a model is never held twice.
    for (size_t k = 0; k < absorbed.size(); ++k) {
      if (absorbed[k] && --readers[node.inputs[k]] == 0) forget_value(graph, node.inputs[k]);
    }
  }
  for (const ValueId id : constant_slots) constants.push_back({id, graph.fact(id)});
  charge_for(constants);
  find_lifetimes();
}

// The step has no kernel yet.
Step& Plan::add_step(const NodeRef& node, const std::shared_ptr<const Backend>& backend) {
  Step& step = steps.emplace_back();
  const Op& op = op_of(node);
  step.node = node_of(node);
  step.time = static_cast<int>(steps.size()) - 1;
  step.makes_outputs = op.has(Trait::MakesOutputs);
  step.is_view = op.has(Trait::View) && step.node.outputs.size() == 1;
  for (const Value& output : node.outputs()) step.output_names.push_back(output.name());
  for (const auto& [name, attribute] : node.attrs()) {
    if (std::holds_alternative<std::shared_ptr<const Graph>>(data_of(attribute))) {
      step.bodies.emplace(name, std::make_shared<Executor>(body_of(node.attrs(), name), backend));
    }
  }
  return step;
}

void Plan::find_lifetimes() {
  root.resize(slot_count);
  std::iota(root.begin(), root.end(), 0);
  last_read.assign(slot_count, -1);
  std::vector<int> slot_last_read(slot_count, -1);
  for (int time = 0; time < std::ssize(steps); ++time) {
    const Node& node = steps[time].node;
    if (steps[time].is_view) root[node.outputs[0]] = root[node.inputs[0]];
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId slot = node.inputs[i];
      if (slot == kAbsent || node.op->reads_only_shape_of(i)) continue;
      slot_last_read[slot] = last_read[root[slot]] = time;
    }
    for (const ValueId slot : node.outputs) slot_last_read[slot] = last_read[root[slot]] = time;
  }
  for (const ValueId slot : outputs) slot_last_read[slot] = last_read[root[slot]] = kForever;
  for (ValueId slot = 0; slot < slot_count; ++slot) {
    const int time = slot_last_read[slot];
    if (time >= 0 && time != kForever) steps[time].last_reads.push_back(slot);
  }
}

}  // namespace plait
