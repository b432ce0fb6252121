#include "runtime/plan/binding.h"

#include <algorithm>

#include "builder/inference.h"
#include "ir/storage.h"
#include "ir/survey.h"
#include "patterns/node_table.h"
#include "runtime/plan/arena_layout.h"

namespace plait {
namespace {

// Memory that a chain of in-place steps shares.
struct Buffer {
  size_t bytes;
  int first_write, last_read;
  Allocation* allocation;
};

constexpr int kNoBuffer = -1;

Tensor shape_only(const Fact& fact) {
  return Tensor::borrow(fact.dtype, to_shape(*fact.shape), nullptr);
}

// Whether no size depends on data.
bool is_described(const Fact* fact) {
  return fact->shape && std::ranges::none_of(*fact->shape, &Dim::is_unknown);
}

class Binder {
 public:
  Binder(const Plan& plan, Binding& binding)
      : plan_(plan),
        binding_(binding),
        home_(plan.backend->home()),
        facts_(plan.slot_count),
        buffer_of_(plan.slot_count, kNoBuffer),
        may_own_(plan.slot_count),
        may_be_kept_(plan.slot_count),
        placements_(plan.placements) {}

  void bind(std::span<const Tensor* const> inputs) {
    for (const Plan::Constant& constant : plan_.constants) {
      fix(constant.slot, constant.fact);
      if (constant.on_device.is_cuda()) binding_.slots[constant.slot] = constant.on_device;
    }
    const Dim grown("grown");
    size_t entry = 0;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const ValueId slot = plan_.inputs[i];
      facts_[slot] = type_of(*inputs[i]);
      if (inputs[i]->kind() == Kind::Tensor) binding_.slots[slot] = shape_only(facts_[slot]);
      ++entry;
      for (int axis = 0; axis < inputs[i]->rank() && !binding_.growth.empty(); ++axis, ++entry) {
        if (binding_.growth[entry]) (*facts_[slot].shape)[axis] = grown + binding_.key[entry];
      }
      may_own_[slot] = true;
      TensorStorage::is_cuda(binding_.slots[slot]) = inputs[i]->is_cuda();
      placements_[slot] = inputs[i]->is_cuda() ? Placement::Device : Placement::Host;
    }
    binding_.steps.reserve(plan_.steps.size());
    for (int time = 0; time < std::ssize(plan_.steps); ++time) bind_step(time);
    if (!binding_.growth.empty()) find_models();
    place_buffers();
    list_releases();
    for (BoundStep& bound : binding_.steps) bound.is_recordable = is_recordable(bound);
  }

 private:
  void fix(ValueId slot, const Fact& fact) {
    facts_[slot] = fact;
    binding_.slots[slot] = fact.value ? *fact.value : shape_only(fact);
    binding_.is_fixed[slot] = true;
  }

  void bind_step(int time) {
    const Step& step = plan_.steps[time];
    const Node& node = step.node;
    arguments_.clear();
    for (const ValueId slot : node.inputs)
      arguments_.push_back(slot == kAbsent ? nullptr : &facts_[slot]);
    // Sizes that grow by one amount, and have passed a check twice, go on agreeing.
    if (!binding_.growth.empty() && is_check(node) && std::ranges::all_of(arguments_, is_described))
      return;
    std::vector<Fact> results = infer(node, arguments_);

    const auto known = [](const Fact& fact) { return fact.value.has_value(); };
    if (std::ranges::all_of(results, known) && !node.op->has_bodies()) {
      for (size_t i = 0; i < results.size(); ++i) fix(node.outputs[i], results[i]);
      return;
    }
    const auto sized = [](const Fact* fact) { return !fact || fact->has_static_shape(); };
    const auto plain = [](const Fact& fact) {
      return fact.has_static_shape() && fact.dtype != DType::String;
    };
    using enum BoundStep::Mode;
    BoundStep::Mode mode = step.is_view ? View : Placed;
    if (step.makes_outputs || !std::ranges::all_of(arguments_, sized) ||
        !std::ranges::all_of(results, plain)) {
      mode = Open;
    }
    mode = bind_placements(step, mode);
    const bool placed = mode != Open;
    BoundStep& bound = binding_.steps.emplace_back(&step, mode);
    for (const ValueId slot : node.inputs) {
      bound.inputs.push_back(slot == kAbsent ? nullptr : &binding_.slots[slot]);
      if (slot != kAbsent && step.makes_outputs) may_be_kept_[plan_.root[slot]] = true;
    }
    if (!placed) bound.promised = results;
    for (size_t i = 0; i < results.size(); ++i) {
      const ValueId slot = node.outputs[i];
      facts_[slot] = std::move(results[i]);
      bound.outputs.push_back(&binding_.slots[slot]);
      if (placed) binding_.slots[slot] = shape_only(facts_[slot]);
      if (mode == Placed) TensorStorage::is_cuda(binding_.slots[slot]) = home_ == Placement::Device;
      may_own_[slot] = !placed;
    }
    if (bound.mode == Placed) assign_buffers(bound, time);
  }

  void find_models() {
    constexpr size_t kMostModels = 32;
    std::vector<std::pair<Node, const BoundStep*>> models;
    for (BoundStep& bound : binding_.steps) {
      if (bound.mode != BoundStep::Mode::Open || bound.step->node.op->has_bodies()) continue;
      // A shape rule may read the values of fixed inputs, so those must be the very same.
      Node form = bound.step->node;
      for (ValueId& slot : form.inputs) {
        if (slot != kAbsent && !binding_.is_fixed[slot]) slot = plan_.slot_count;
      }
      const auto is_same = [&](const auto& model) { return are_equal(model.first, form); };
      if (const auto found = std::ranges::find_if(models, is_same); found != models.end()) {
        bound.model = found->second;
      } else if (models.size() < kMostModels) {
        models.emplace_back(std::move(form), &bound);
      }
    }
  }

  // What is computed elsewhere than at the back end's home, where the arena lies, is left open.
  BoundStep::Mode bind_placements(const Step& step, BoundStep::Mode mode) {
    using enum BoundStep::Mode;
    const Node& node = step.node;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] != kAbsent && !node.op->reads_only_shape_of(i))
        upload_if_fixed(node.inputs[i]);
    }
    if (step.is_view) placements_[node.outputs[0]] = placements_[node.inputs[0]];
    if (mode != Placed) return mode;
    if (step.is_transfer && placements_[node.inputs[0]] == step.placement) return View;
    if (step.is_transfer && placements_[node.inputs[0]] == Placement::Either) return Open;
    return step.placement == home_ ? Placed : Open;
  }

  // A value that follows from the shapes has been worked out on the host.
  void upload_if_fixed(ValueId slot) {
    Tensor& tensor = binding_.slots[slot];
    if (binding_.is_fixed[slot] && placements_[slot] == Placement::Device && !tensor.is_cuda())
      tensor = plan_.backend->upload(tensor);
  }

  bool is_recordable(const BoundStep& bound) const {
    if (bound.mode != BoundStep::Mode::Placed || !bound.step->recordable) return false;
    const Node& node = bound.step->node;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId slot = node.inputs[i];
      if (slot == kAbsent || node.op->reads_only_shape_of(i)) continue;
      if (placements_[slot] != Placement::Device && !binding_.is_fixed[slot]) return false;
    }
    return true;
  }

  // Finds an input for the output to overwrite. One in a buffer of the binding's own is sure to be
  // free, and so is preferred to one of which only the run can tell. `taken` has the roots that
  // other outputs have chosen.
  void choose_reusable(BoundStep& bound, int index, const std::vector<ValueId>& taken) {
    const Node& node = bound.step->node;
    const Tensor& output = *bound.outputs[index];
    Allocation& allocation = bound.allocations[index];
    for (const int position : overwritable_inputs(plan_, *bound.step, index)) {
      const ValueId input = node.inputs[position], root = plan_.root[input];
      Tensor& candidate = binding_.slots[input];
      if (candidate.dtype() != output.dtype() || candidate.size() != output.size()) continue;
      if (binding_.is_fixed[root] || binding_.is_fixed[input] || std::ranges::count(taken, root))
        continue;
      if (!may_be_kept_[root] && buffer_of_[root] != kNoBuffer) {
        allocation.reusable = &candidate;
        buffer_of_[node.outputs[index]] = buffer_of_[root];
        return;
      }
      if (!allocation.reusable) allocation.reusable = &candidate;
    }
  }

  void assign_buffers(BoundStep& bound, int time) {
    const Node& node = bound.step->node;
    bound.has_work =
        std::ranges::any_of(bound.outputs, [](const Tensor* t) { return t->size() > 0; });
    bound.allocations.resize(node.outputs.size());
    std::vector<ValueId> taken;
    for (int i = 0; i < std::ssize(node.outputs); ++i) {
      const ValueId slot = node.outputs[i];
      Allocation& allocation = bound.allocations[i];
      choose_reusable(bound, i, taken);
      if (allocation.reusable)
        taken.push_back(plan_.root[allocation.reusable - binding_.slots.data()]);
      if (buffer_of_[slot] == kNoBuffer) {
        buffer_of_[slot] = static_cast<int>(buffers_.size());
        bound.is_feed =
            bound.step->is_transfer && std::ranges::count(plan_.inputs, plan_.root[node.inputs[0]]);
        buffers_.push_back(
            {bound.outputs[i]->bytes(), bound.is_feed ? 0 : time, time, &allocation});
      } else {
        allocation.where = Allocation::Where::Input;
      }
      buffers_[buffer_of_[slot]].last_read = plan_.last_read[slot];
    }
  }

  // A buffer that ends as a graph output outlives the run; the others share the arena.
  void place_buffers() {
    for (size_t k = 0; k < plan_.outputs.size(); ++k) {
      const int buffer = buffer_of_[plan_.root[plan_.outputs[k]]];
      if (buffer != kNoBuffer) buffers_[buffer].allocation->result = static_cast<int>(k);
    }
    std::vector<ArenaRequest> requests;
    for (const Buffer& buffer : buffers_) {
      if (buffer.allocation->result >= 0) continue;
      buffer.allocation->where = Allocation::Where::Arena;
      requests.push_back(
          {buffer.bytes, buffer.first_write, buffer.last_read, &buffer.allocation->offset});
    }
    std::ranges::stable_sort(requests, {}, &ArenaRequest::first);
    binding_.arena_bytes = lay_out_arena(requests);
  }

  void list_releases() {
    std::vector<bool> released(plan_.slot_count);
    for (size_t n = 0; n < binding_.steps.size(); ++n) {
      BoundStep& bound = binding_.steps[n];
      const Node& node = bound.step->node;
      if (bound.mode == BoundStep::Mode::View) {
        may_own_[node.outputs[0]] = may_own_[node.inputs[0]] || binding_.is_fixed[node.inputs[0]];
      }
      for (size_t i = 0; i < bound.allocations.size(); ++i) {
        const Allocation& allocation = bound.allocations[i];
        const bool inherits =
            allocation.reusable && may_own_[allocation.reusable - binding_.slots.data()];
        may_own_[node.outputs[i]] = inherits || allocation.where == Allocation::Where::Heap;
      }
      for (const ValueId slot : bound.step->last_reads) {
        if (may_own_[slot]) bound.releases.push_back(&binding_.slots[slot]);
        released[slot] = true;
      }
    }
    for (ValueId slot = 0; slot < plan_.slot_count; ++slot) {
      if (may_own_[slot] && !released[slot]) binding_.leftovers.push_back(&binding_.slots[slot]);
    }
  }

  const Plan& plan_;
  Binding& binding_;
  const Placement home_;
  std::vector<Fact> facts_;
  std::vector<const Fact*> arguments_;
  std::vector<Buffer> buffers_;
  /// For each root slot, an index into buffers_.
  std::vector<int> buffer_of_;
  std::vector<bool> may_own_;
  /// The roots that a step may have put in its result as they are, as If and sequence ops do. Only
  /// the run can tell whether such a buffer is free to be overwritten.
  std::vector<bool> may_be_kept_;
  /// As the plan has them, with what the inputs tell.
  std::vector<Placement> placements_;
};

}  // namespace

Binding::Binding(const Plan& plan, std::span<const Tensor* const> inputs, std::vector<bool> growing)
    : growth(std::move(growing)), slots(plan.slot_count), is_fixed(plan.slot_count) {
  for (const Tensor* input : inputs) append_key(key, input);
  int64_t least = INT64_MAX;
  for (size_t i = 0; i < growth.size(); ++i) least = growth[i] ? std::min(least, key[i]) : least;
  for (size_t i = 0; i < growth.size(); ++i) key[i] -= growth[i] ? least : 0;
  Binder(plan, *this).bind(inputs);
}

bool Binding::serves(const Ints& other) const {
  if (growth.empty() || other.size() != key.size()) return other == key;
  const size_t first = std::ranges::find(growth, true) - growth.begin();
  const int64_t grown = other[first] - key[first];
  for (size_t i = 0; i < key.size(); ++i) {
    if (other[i] != key[i] + (growth[i] ? grown : 0)) return false;
  }
  return true;
}

std::vector<bool> growth_between(const Ints& earlier, const Ints& later,
                                 std::span<const Tensor* const> inputs) {
  if (earlier.size() != later.size()) return {};
  std::vector<bool> growth(later.size());
  int64_t amount = 0;
  size_t entry = 0;
  for (const Tensor* input : inputs) {
    for (int axis = -1; axis < input->rank(); ++axis, ++entry) {
      const int64_t change = later[entry] - earlier[entry];
      if (change == 0) continue;
      const bool is_size = axis >= 0 && input->kind() == Kind::Tensor;
      if (!is_size || change < 0 || change != (amount ? amount : change)) return {};
      amount = change;
      growth[entry] = true;
    }
  }
  return amount ? growth : std::vector<bool>();
}

void Binding::append_key(Ints& key, const Tensor* tensor) {
  if (!tensor) return;
  const int64_t kind = static_cast<int64_t>(tensor->kind()) << 1 | int64_t{tensor->is_cuda()};
  key.push_back(int64_t{tensor->rank()} << 16 | kind << 8 | static_cast<int64_t>(tensor->dtype()));
  for (const int64_t size : tensor->shape()) key.push_back(size);
}

std::vector<int> overwritable_inputs(const Plan& plan, const Step& step, int output) {
  const Node& node = step.node;
  const bool elementwise = node.op->has(Trait::Elementwise);
  std::vector<int> positions;
  if (!elementwise && !node.op->has(Trait::UpdatesFirstInput)) return positions;
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    if (node.inputs[i] == kAbsent || node.op->reads_only_shape_of(i)) continue;
    if (!elementwise && i != output) continue;
    const ValueId root = plan.root[node.inputs[i]];
    if (plan.last_read[root] != step.time) continue;
    // An element-wise kernel reads each element before it writes it; any other may read it later.
    int readers = 0;
    for (size_t k = 0; k < node.inputs.size(); ++k) {
      const bool reads = node.inputs[k] != kAbsent && !node.op->reads_only_shape_of(k);
      readers += reads && plan.root[node.inputs[k]] == root;
    }
    if (elementwise || readers == 1) positions.push_back(i);
  }
  return positions;
}

}  // namespace plait
