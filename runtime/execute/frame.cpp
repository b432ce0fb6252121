#include "runtime/execute/frame.h"

#include <algorithm>
#include <chrono>

#include "base/memory.h"
#include "builder/inference.h"
#include "ir/storage.h"
#include "runtime/execute/executor.h"
#include "runtime/execute/stopping.h"

namespace plait {
namespace {

constexpr size_t kMaxBindings = 32;
// As around the If of a merged decoder, whose branches have bindings of their own.
constexpr size_t kFewSteps = 4;
// A guess at the small blocks that a loop keeps of each iteration, which are not counted singly.
constexpr size_t kKeptPerIteration = 1024;
constexpr size_t kMaxSpareBytes = size_t{256} << 20;

void share(Tensor& target, const Tensor& source) {
  TensorStorage::data(target) = const_cast<void*>(source.raw());
  TensorStorage::is_cuda(target) = source.is_cuda();
  TensorStorage::owner(target) = TensorStorage::owner(source);
}

bool is_unshared(const Tensor& tensor) {
  return TensorStorage::owner(tensor).use_count() == 1;
}

bool can_hold(const Tensor& buffer, const Tensor& output) {
  return buffer.dtype() == output.dtype() && buffer.size() == output.size() &&
         buffer.kind() == Kind::Tensor && buffer.is_cuda() == output.is_cuda();
}

bool fits(const Tensor& tensor, const Fact& fact) {
  const auto same = [](int64_t size, const Dim& dim) { return !dim.is_constant() || dim == size; };
  return tensor.kind() == Kind::Tensor && tensor.dtype() == fact.dtype &&
         std::ranges::equal(tensor.shape(), *fact.shape, same);
}

// Strings allocate for themselves, unseen. This stops them from growing without end.
void require_room_for_text(const Tensor& tensor) {
  if (tensor.kind() != Kind::Tensor || tensor.dtype() != DType::String) return;
  size_t bytes = 0;
  for (const std::string& text : tensor.values<std::string>()) bytes += text.size();
  require_room(2 * bytes);
}

}  // namespace

std::byte* Frame::Workspace::reserve(size_t bytes) {
  if (bytes > bytes_ || !memory_) {
    memory_.reset();
    // Pages that are never touched cost nothing, and spare slowly growing shapes new ones.
    bytes_ = bytes + (MemoryBudget::current() ? 0 : std::min(bytes / 4, kMaxSpareBytes));
    memory_ = allocate(bytes_);
  }
  return static_cast<std::byte*>(memory_.get());
}

Binding& Frame::binding_for(std::span<const Tensor* const> inputs) {
  key_.clear();
  for (const Tensor* input : inputs) Binding::append_key(key_, input);
  const auto serves = [&](const Binding& binding) { return binding.serves(key_); };
  const auto found = std::ranges::find_if(bindings_, serves);
  if (found != bindings_.end()) {
    bindings_.splice(bindings_.begin(), bindings_, found);
    return *found;
  }
  if (bindings_.size() == kMaxBindings) bindings_.pop_back();
  if (!bind_for_growth(inputs)) bindings_.emplace_front(plan_, inputs);
  return bindings_.front();
}

// When the same sizes have grown for the second time running, one binding takes all that follow.
// That pays only if most steps do not depend on them.
bool Frame::bind_for_growth(std::span<const Tensor* const> inputs) {
  if (bindings_.size() < 2) return false;
  const Binding &last = bindings_.front(), &before = *std::next(bindings_.begin());
  if (!last.growth.empty() || !before.growth.empty()) return false;
  const std::vector<bool> growth = growth_between(last.key, key_, inputs);
  if (growth.empty() || growth == futile_growth_ ||
      growth != growth_between(before.key, last.key, inputs)) {
    return false;
  }
  const Binding& binding = bindings_.emplace_front(plan_, inputs, growth);
  const auto open = std::ranges::count(binding.steps, BoundStep::Mode::Open, &BoundStep::mode);
  if (2 * open <= std::ssize(binding.steps) || binding.steps.size() <= kFewSteps) return true;
  futile_growth_ = growth;
  bindings_.pop_front();
  return false;
}

void Frame::run(std::span<const Tensor* const> inputs,
                std::span<std::shared_ptr<const void>> owners, std::span<Tensor> outputs,
                const StepObserver* observer) {
  Binding& binding = start(inputs, owners);
  run_steps(binding, arena_.reserve(binding.arena_bytes), outputs, observer);
  finish(binding, outputs);
}

Binding& Frame::start(std::span<const Tensor* const> inputs,
                      std::span<std::shared_ptr<const void>> owners) {
  Binding& binding = binding_for(inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    Tensor& slot = binding.slots[plan_.inputs[i]];
    if (inputs[i]->kind() != Kind::Tensor || !binding.growth.empty()) slot = *inputs[i];
    TensorStorage::data(slot) = const_cast<void*>(inputs[i]->raw());
    TensorStorage::owner(slot) = i < owners.size() ? std::move(owners[i]) : nullptr;
  }
  return binding;
}

void Frame::run_steps(Binding& binding, std::byte* arena, std::span<Tensor> outputs,
                      const StepObserver* observer) {
  const RunWatch* watch = RunWatch::current();
  for (BoundStep& bound : binding.steps) {
    if (watch) [[unlikely]]
      watch->check();
    if (observer && bound.mode != BoundStep::Mode::View) [[unlikely]] {
      const auto began = std::chrono::steady_clock::now();
      run_step(bound, arena, outputs);
      const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - began;
      (*observer)({bound.step->node, bound.inputs, bound.outputs, bound.step->output_names,
                   elapsed.count()});
    } else {
      run_step(bound, arena, outputs);
    }
    for (Tensor* tensor : bound.releases) release(TensorStorage::owner(*tensor));
  }
}

void Frame::finish(Binding& binding, std::span<Tensor> outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) deliver(i, outputs[i]);
  for (Tensor* tensor : binding.leftovers) TensorStorage::owner(*tensor).reset();
}

void Frame::deliver(size_t index, Tensor& result) {
  const Tensor& value = bindings_.front().slots[plan_.outputs[index]];
  if (result.kind() == Kind::None) {
    result = owning(value);
    return;
  }
  const bool matches = value.kind() == Kind::Tensor && result.kind() == Kind::Tensor &&
                       value.dtype() == result.dtype() && value.shape() == result.shape();
  require(matches, "the buffer for output '{}' must be {}, got {}", plan_.output_names[index],
          value, result);
  copy_result(value, result);
}

void Frame::run_step(BoundStep& bound, std::byte* arena, std::span<Tensor> results) {
  if (bound.mode == BoundStep::Mode::View) return share(*bound.outputs[0], *bound.inputs[0]);
  if (bound.mode == BoundStep::Mode::Open) return run_open_step(bound);
  for (size_t i = 0; i < bound.outputs.size(); ++i) {
    place(*bound.outputs[i], bound.allocations[i], *bound.step, arena, results);
  }
  if (bound.has_work) call_kernel(bound);
}

void Frame::place(Tensor& output, const Allocation& allocation, const Step& step, std::byte* arena,
                  std::span<Tensor> results) {
  using enum Allocation::Where;
  if (allocation.where == Input || (allocation.reusable && is_unshared(*allocation.reusable))) {
    share(output, *allocation.reusable);
  } else if (allocation.where == Arena) {
    TensorStorage::data(output) = arena + allocation.offset;
  } else if (Tensor& given = results[allocation.result]; can_hold(given, output)) {
    TensorStorage::data(output) = given.raw();
  } else {
    allocate_output(output, step);
  }
}

void Frame::allocate_output(Tensor& output, const Step&) {
  if (output.dtype() == DType::String) {
    output = Tensor::uninitialized(DType::String, output.shape());
    return;
  }
  std::shared_ptr<void> memory = pool_->take(output.bytes());
  TensorStorage::data(output) = memory.get();
  TensorStorage::owner(output) = std::move(memory);
}

// Runs the shape rule on what is known by now. Most rules need only shapes, so their last answer
// stands for as long as those stay the same.
void Frame::update_open_shapes(BoundStep& bound) {
  const Step& step = *bound.step;
  // The branch that is taken checks its own shapes.
  if (step.node.op->is(op::If) && !bound.latest.empty() && bound.inputs[0]->size() == 1) return;
  key_.clear();
  for (const Tensor* input : bound.inputs) Binding::append_key(key_, input);
  const bool same_shapes = !bound.latest.empty() && key_ == bound.latest_key;
  if (same_shapes && !bound.needs_values) return;
  bound.latest_key = key_;
  if (const BoundStep* model = bound.model;
      model && !model->needs_values && key_ == model->latest_key) {
    bound.latest = model->latest;
    bound.kernel_state = model->kernel_state;
    return;
  }
  bound.kernel_state.reset();

  const auto infer_outputs = [&](bool reads_device = false) {
    std::vector<Fact> facts(bound.inputs.size());
    std::vector<const Fact*> pointers(facts.size());
    for (size_t i = 0; i < facts.size(); ++i) {
      const Tensor* input = bound.inputs[i];
      if (!input) continue;
      const bool readable = input->raw() && !step.node.op->reads_only_shape_of(i) &&
                            (reads_device || !input->is_cuda());
      const bool fixed = bindings_.front().is_fixed[step.node.inputs[i]];
      const bool by_value = readable && (fixed || bound.needs_values);
      facts[i] = by_value ? fact_of(input->to_host()) : Fact(type_of(*input));
      pointers[i] = &facts[i];
    }
    bound.latest = infer(step.node, pointers);
    for (Fact& fact : bound.latest) fact.value.reset();
  };
  const auto sized = [&] { return std::ranges::all_of(bound.latest, &Fact::has_static_shape); };
  infer_outputs();
  const bool is_container = step.is_view && bound.inputs[0]->kind() != Kind::Tensor;
  if (step.makes_outputs || is_container || sized()) return;
  if (!std::exchange(bound.needs_values, true)) infer_outputs();
  // Only a custom op's rule needs values that its kernel takes on the device.
  if (!sized()) infer_outputs(/*reads_device=*/true);
  if (!sized()) fail("{}: the size of its output is too large to count", describe(step.node));
}

void Frame::run_open_step(BoundStep& bound) {
  const Step& step = *bound.step;
  update_open_shapes(bound);
  if (step.is_view) {
    const Tensor& input = *bound.inputs[0];
    const Fact& fact = bound.latest[0];
    const bool is_tensor = input.kind() == Kind::Tensor;
    *bound.outputs[0] =
        is_tensor ? Tensor::borrow(fact.dtype, to_shape(*fact.shape), nullptr) : input;
    share(*bound.outputs[0], input);
    return;
  }
  bool has_work = step.makes_outputs;
  for (int i = 0; i < std::ssize(bound.outputs); ++i) {
    Tensor& output = *bound.outputs[i];
    const Fact& fact = bound.latest[i];
    if (step.makes_outputs) {
      const bool typed = fact.is_tensor() && fact.dtype != DType::Undefined;
      output = typed ? Tensor::borrow(fact.dtype, {0}, nullptr) : Tensor();
      const bool may_edit = fact.kind == Kind::Sequence &&
                            !overwritable_inputs(plan_, step, i).empty() &&
                            is_unshared(*bound.inputs[i]);
      if (may_edit) output = *bound.inputs[i];
      continue;
    }
    output = Tensor::borrow(fact.dtype, to_shape(*fact.shape), nullptr);
    has_work |= output.size() > 0;
    for (const int position : overwritable_inputs(plan_, step, i)) {
      const Tensor& input = *bound.inputs[position];
      const bool alike = input.dtype() == output.dtype() && input.size() == output.size();
      const bool fixed = bindings_.front().is_fixed[step.node.inputs[position]];
      if (alike && !fixed && !output.raw() && is_unshared(input)) share(output, input);
    }
    if (!output.raw()) allocate_output(output, step);
  }
  if (has_work) call_kernel(bound);
  for (const Tensor* output : bound.outputs) require_room_for_text(*output);

  // Later steps were bound to these shapes.
  for (size_t i = 0; i < bound.outputs.size(); ++i) {
    const Fact& promised = bound.promised[i];
    if (!promised.has_static_shape() || fits(*bound.outputs[i], promised)) continue;
    fail("{}: output {} should be {}, but is {}", describe(step.node), i,
         static_cast<const Type&>(promised), *bound.outputs[i]);
  }
}

void Frame::call_kernel(BoundStep& bound) {
  const Node& node = bound.step->node;
  current_ = &bound;
  KernelCall context(node.attrs, bound.inputs, node.captures, bound.outputs, this);
  try {
    with_memory_errors([&] { bound.step->kernel(context); });
  } catch (const std::exception& error) {
    fail("{}: {}", describe(node), error.what());
  }
}

std::vector<Tensor> Frame::run_body(std::string_view body, std::vector<Tensor> arguments) {
  allow_stopping();
  require_room(kKeptPerIteration);
  const Step& step = *current_->step;
  const auto executor = step.bodies.find(body);
  require(executor != step.bodies.end(), "has no body named '{}'", body);
  const std::span<const Tensor* const> inputs = current_->inputs;
  return executor->second->call(std::move(arguments), inputs.last(step.node.captures));
}

}  // namespace plait
