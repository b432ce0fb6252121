#include "runtime/plan/plan.h"

#include <algorithm>
#include <numeric>

#include "base/memory.h"
#include "builder/scope.h"
#include "ir/kernel_context.h"
#include "ir/survey.h"
#include "plait/op/shape_context.h"
#include "runtime/execute/executor.h"
#include "runtime/op_handles.h"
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

const Op& transfer_op(Placement to) {
  const auto define = [](const PrivateOp& signature) {
    return Op(signature).shape([](ShapeContext& c) { c.output() = c.input(0); });
  };
  static const Op to_device = define(op::ToDevice);
  static const Op to_host = define(op::ToHost);
  return to == Placement::Device ? to_device : to_host;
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

// Adds each node's step where it is placed, after transfers of the inputs that lie elsewhere.
class Plan::Steps {
 public:
  Steps(Plan& plan, const Graph& graph)
      : plan_(plan), graph_(graph), placer_(plan.backend->placer(graph)) {
    for (ValueId slot = 0; slot < plan.slot_count; ++slot)
      plan.placements.push_back(placer_->placement_of(slot));
  }

  /// Returns the inputs that are constants which the step does not need on the host.
  std::vector<ValueId> add(const NodeRef& node) {
    const NodePlacement chosen = placer_->place(node);
    const bool is_own = chosen.role == NodeRole::BackendKernel;
    const bool passes = chosen.role == NodeRole::Passing;
    std::vector<ValueId> slots = node_of(node).inputs, released;
    std::vector<bool> absorbed(slots.size());
    Kernel kernel = is_own ? plan_.backend->kernel(node, absorbed) : nullptr;
    for (size_t i = 0; i < slots.size(); ++i) {
      const ValueId slot = slots[i];
      if (slot == kAbsent) continue;
      if (!absorbed[i]) slots[i] = brought_to(chosen.inputs[i], slot);
      const bool is_packed = absorbed[i] && is_stored(slot) && graph_.fact(slot).value->size() > 1;
      if (is_packed || (slots[i] != slot && is_large_constant(slot))) released.push_back(slot);
    }

    Step& step = add_step(node);
    step.node.inputs = std::move(slots);
    step.recordable = chosen.recordable;
    step.placement = is_own ? plan_.backend->home() : passes ? Placement::Either : Placement::Host;
    for (const ValueId output : step.node.outputs) plan_.placements[output] = chosen.outputs;
    const Op& op = op_of(node);
    if (kernel) {
      step.kernel = std::move(kernel);
    } else if (op.reference_kernel && !(passes && !step.is_view && op.decomposition)) {
      step.kernel = [&op](KernelContext& c) { run_reference(op, c); };
    } else {
      step.kernel = late_decomposition(node, plan_.backend);
      step.makes_outputs = true;
      step.is_view = false;
    }
    return released;
  }

 private:
  // The step has no kernel yet.
  Step& add_step(const NodeRef& node) {
    Step& step = plan_.steps.emplace_back();
    const Op& op = op_of(node);
    step.node = node_of(node);
    step.time = static_cast<int>(plan_.steps.size()) - 1;
    step.makes_outputs = op.has(Trait::MakesOutputs);
    step.is_view = op.has(Trait::View) && step.node.outputs.size() == 1;
    for (const Value& output : node.outputs()) step.output_names.push_back(output.name());
    for (const auto& [name, attribute] : node.attrs()) {
      if (const Graph* body = body_in(attribute))
        step.bodies.emplace(name, std::make_shared<Executor>(*body, plan_.backend));
    }
    return step;
  }

  bool is_stored(ValueId slot) const {
    return is_constant(graph_, slot) && !std::ranges::count(plan_.inputs, slot);
  }

  bool is_large_constant(ValueId slot) const {
    return is_stored(slot) && graph_.fact(slot).value->size() > kMaxKeptOnHost;
  }

  ValueId brought_to(Placement placement, ValueId slot) {
    if (placement == Placement::Either || plan_.placements[slot] == placement) return slot;
    const auto [entry, is_new] = copies_.try_emplace({slot, placement}, plan_.slot_count);
    const ValueId copy = entry->second;
    if (!is_new) return copy;
    ++plan_.slot_count;
    plan_.placements.push_back(placement);
    if (is_stored(slot)) {
      Fact fact = graph_.fact(slot);
      Tensor uploaded = plan_.backend->upload(*fact.value);
      if (is_large_constant(slot)) fact.value.reset();
      plan_.constants.push_back({copy, std::move(fact), std::move(uploaded)});
      return copy;
    }
    Step& step = plan_.steps.emplace_back();
    step.node = {&transfer_op(placement), {slot}, {copy}};
    step.node.name = graph_.values[slot].name;
    step.time = static_cast<int>(plan_.steps.size()) - 1;
    step.output_names = {""};
    step.placement = placement;
    step.is_transfer = true;
    return copy;
  }

  Plan& plan_;
  const Graph& graph_;
  std::unique_ptr<Placer> placer_;
  std::map<std::pair<ValueId, Placement>, ValueId> copies_;
};

Plan::Plan(Graph lowered, std::shared_ptr<const Backend> chosen) : backend(std::move(chosen)) {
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

  Steps added(*this, graph);
  for (int i = 0; i < std::ssize(live); ++i) {
    const Node& node = graph.nodes[i];
    if (!live[i] || node.op->is(op::Constant)) continue;
    // A weight is let go as soon as it is packed, so that a model is never held twice.
    for (const ValueId weight : added.add(scope.node(i))) {
      if (--readers[weight] > 0) continue;
      forget_value(graph, weight);
      trim_heap();
    }
  }
  for (const ValueId id : constant_slots) constants.push_back({id, graph.fact(id)});
  charge_for(constants);
  find_lifetimes();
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
