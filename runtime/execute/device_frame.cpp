#include "runtime/execute/device_frame.h"

#include <algorithm>

#include "ir/device_memory.h"
#include "ir/storage.h"

namespace plait {
namespace {

// A caller who holds on to a result, or takes turns with two inputs, makes a few sets of addresses.
constexpr size_t kMaxRecordings = 4;
// Recording costs as much as many launches, so past the first attempts each has to be earned. That
// gives up a stretch whose recording keeps failing, or whose addresses seldom come back.
constexpr int64_t kFreeAttempts = 8, kReplaysPerAttempt = 8;
// Fewer steps are launched as quickly as a recording of them is.
constexpr size_t kFewestRecorded = 3;

bool can_move(const Tensor& tensor) {
  return tensor.kind() == Kind::Tensor && fits_device(tensor.dtype());
}

bool is_host_work(const Step& step) {
  return step.placement == Placement::Host && step.bodies.empty() && !step.is_transfer;
}

}  // namespace

void DeviceFrame::run(std::span<const Tensor* const> inputs,
                      std::span<std::shared_ptr<const void>> owners, std::span<Tensor> outputs,
                      const StepObserver* observer) {
  if (DeviceQueue* enclosing = DeviceQueue::current()) {
    // The next run of this body may be another queue's, so the arena is not kept.
    queue_ = enclosing;
    Binding& binding = start(inputs, owners);
    const std::shared_ptr<void> arena = queue_->allocate(binding.arena_bytes);
    run_all(binding, arena.get(), outputs, nullptr);
    return finish(binding, outputs);
  }
  if (!own_queue_) own_queue_ = static_cast<const DeviceBackend&>(*plan_.backend).make_queue();
  queue_ = own_queue_.get();
  accept_foreign(inputs, outputs);
  const DeviceQueue::Use use(queue_);
  try {
    run_model(start(inputs, owners), outputs, observer);
  } catch (...) {
    // A fault that a kernel found came before this error, and may be its cause.
    queue_->wait();
    throw;
  }
  queue_->wait();
}

void DeviceFrame::accept_foreign(std::span<const Tensor* const> inputs, std::span<Tensor> outputs) {
  std::vector<const Tensor*> foreign(inputs.begin(), inputs.end());
  for (const Tensor& output : outputs) foreign.push_back(&output);
  std::erase_if(foreign, [](const Tensor* tensor) { return !tensor->is_cuda(); });
  // A result that the caller has dropped is ours to use again, though the caller's work on it may
  // still be queued. So from the first exchange on, every run waits for that work.
  has_shared_memory_ |= !foreign.empty();
  std::erase_if(foreign, [](const Tensor* tensor) { return tensor->size() == 0; });
  if (has_shared_memory_) queue_->accept(foreign);
}

void DeviceFrame::run_model(Binding& binding, std::span<Tensor> outputs,
                            const StepObserver* observer) {
  if (!device_arena_ || binding.arena_bytes > device_arena_bytes_) {
    device_arena_.reset();
    device_arena_ = queue_->allocate(binding.arena_bytes);
    device_arena_bytes_ = binding.arena_bytes;
  }
  run_all(binding, device_arena_.get(), outputs, observer);

  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& value = binding.slots[plan_.outputs[i]];
    Tensor& result = outputs[i];
    if (result.kind() == Kind::None && can_move(value) && value.is_cuda() != result.is_cuda()) {
      result = allocate_like(value, result.is_cuda());
    }
  }
  finish(binding, outputs);
}

void DeviceFrame::run_all(Binding& binding, void* arena, std::span<Tensor> outputs,
                          const StepObserver* observer) {
  waits_for_steps_ = observer != nullptr;
  run_steps(binding, static_cast<std::byte*>(arena), outputs, observer);
  launch_postponed();
}

// The first run on a set of addresses launches each kernel, which also lets it set itself up. The
// second records them, and later ones only replay that.
void DeviceFrame::launch_postponed() {
  if (postponed_.empty()) return;
  const auto launch_all = [&] {
    for (BoundStep* bound : postponed_) launch(*bound);
  };
  DeviceQueue::Recording* replay =
      postponed_.size() >= kFewestRecorded ? recording_of_postponed() : nullptr;
  if (replay) {
    Recordings& made = *postponed_.front()->recordings;
    if (!*replay && made.attempts < kFreeAttempts + made.replays / kReplaysPerAttempt) {
      ++made.attempts;
      *replay = queue_->record(launch_all);
    }
    made.replays += *replay != nullptr;
  }
  replay && *replay ? (*replay)() : launch_all();
  postponed_.clear();
  kept_for_postponed_.clear();
}

// Null if the steps have not run on these addresses lately.
DeviceQueue::Recording* DeviceFrame::recording_of_postponed() {
  recording_key_.assign({queue_->serial_number, postponed_.size()});
  const auto note = [&](const Tensor* tensor) {
    recording_key_.push_back(reinterpret_cast<uintptr_t>(tensor->raw()));
  };
  for (const BoundStep* bound : postponed_) {
    for (size_t i = 0; i < bound->inputs.size(); ++i) {
      if (bound->inputs[i] && !bound->step->node.op->reads_only_shape_of(i)) note(bound->inputs[i]);
    }
    std::ranges::for_each(bound->outputs, note);
  }
  std::unique_ptr<Recordings>& recordings = postponed_.front()->recordings;
  if (!recordings) recordings = std::make_unique<Recordings>();
  std::list<Recordings::Entry>& recent = recordings->recent;
  const auto known = std::ranges::find(recent, recording_key_, &Recordings::Entry::key);
  if (known != recent.end()) {
    recent.splice(recent.begin(), recent, known);
    return &known->replay;
  }
  if (recent.size() == kMaxRecordings) recent.pop_back();
  recent.push_front({recording_key_});
  return nullptr;
}

void DeviceFrame::call_kernel(BoundStep& bound) {
  if (bound.is_recordable && !waits_for_steps_) return postponed_.push_back(&bound);
  const bool goes_ahead = bound.is_feed && bound.allocations[0].where == Allocation::Where::Arena;
  if (!goes_ahead && !is_host_work(*bound.step)) launch_postponed();
  bound.step->is_transfer ? queue_->copy(*bound.inputs[0], *bound.outputs[0]) : launch(bound);
  if (waits_for_steps_) queue_->wait();
}

void DeviceFrame::release(std::shared_ptr<const void>& memory) {
  // Another share must not be kept, or it would stop an update in place.
  if (!postponed_.empty() && memory.use_count() == 1)
    kept_for_postponed_.push_back(std::move(memory));
  memory.reset();
}

void DeviceFrame::launch(BoundStep& bound) {
  const Step& step = *bound.step;
  // A host op may run a Session of its own, which is no part of this run.
  const DeviceQueue::Use use(is_host_work(step) ? nullptr : queue_);
  queue_->enter(step.node);
  Frame::call_kernel(bound);
  queue_->leave();
}

void DeviceFrame::run_open_step(BoundStep& bound) {
  if (bound.step->is_transfer) return transfer_open(bound);
  // Its shape rule may read values on the device.
  if (!bound.step->is_view && !is_host_work(*bound.step)) launch_postponed();
  Frame::run_open_step(bound);
}

void DeviceFrame::transfer_open(BoundStep& bound) {
  const Tensor& input = *bound.inputs[0];
  Tensor& output = *bound.outputs[0];
  const bool to_device = bound.step->placement == Placement::Device;
  if (!can_move(input) || input.is_cuda() == to_device) {
    output = input;
    return;
  }
  launch_postponed();
  output = allocate_like(input, to_device);
  queue_->copy(input, output);
  if (!to_device || waits_for_steps_) queue_->wait();
}

Tensor DeviceFrame::allocate_like(const Tensor& tensor, bool on_device) {
  const std::shared_ptr<void> memory =
      on_device ? queue_->allocate(tensor.bytes()) : pool_->take(tensor.bytes());
  const auto wrap = on_device ? Tensor::borrow_cuda : Tensor::borrow;
  return wrap(tensor.dtype(), tensor.shape(), memory.get(), memory);
}

void DeviceFrame::allocate_output(Tensor& output, const Step& step) {
  if (step.placement != Placement::Device) return Frame::allocate_output(output, step);
  output = allocate_like(output, true);
}

void DeviceFrame::copy_result(const Tensor& value, Tensor& result) {
  if (!value.is_cuda() && !result.is_cuda()) return Frame::copy_result(value, result);
  queue_->copy(value, result);
}

std::vector<Tensor> DeviceFrame::run_body(std::string_view body, std::vector<Tensor> arguments) {
  std::vector<Tensor> results = Frame::run_body(body, std::move(arguments));
  if (current_->step->placement == Placement::Host) {
    for (Tensor& result : results) result = result.to_host();
  }
  return results;
}

void* DeviceFrame::scratch(size_t bytes) {
  return current_->step->placement == Placement::Device ? queue_->scratch(bytes)
                                                        : Frame::scratch(bytes);
}

void* DeviceFrame::stream() {
  return current_->step->placement == Placement::Device ? queue_->stream() : nullptr;
}

}  // namespace plait
