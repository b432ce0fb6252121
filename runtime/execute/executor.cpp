#include "runtime/execute/executor.h"

#include "ir/storage.h"
#include "runtime/execute/device_frame.h"

namespace plait {

Executor::Executor(Graph graph, const std::shared_ptr<const Backend>& backend)
    : plan_(std::move(graph), backend) {}

Executor::~Executor() = default;

void Executor::run(std::span<const Tensor* const> inputs,
                   std::span<std::shared_ptr<const void>> owners, std::span<Tensor> outputs,
                   const StepObserver* observer) const {
  require(inputs.size() == plan_.inputs.size() && outputs.size() == plan_.outputs.size(),
          "the graph has {} inputs and {} outputs, not {} and {}", plan_.inputs.size(),
          plan_.outputs.size(), inputs.size(), outputs.size());
  std::unique_ptr<Frame> frame;
  {
    const std::lock_guard lock(mutex_);
    if (!idle_frames_.empty()) {
      frame = std::move(idle_frames_.back());
      idle_frames_.pop_back();
    }
  }
  if (!frame && plan_.backend->home() == Placement::Device)
    frame = std::make_unique<DeviceFrame>(plan_);
  if (!frame) frame = std::make_unique<Frame>(plan_);
  // A run that fails takes its frame with it, and so leaves nothing behind for the next.
  frame->run(inputs, owners, outputs, observer);
  const std::lock_guard lock(mutex_);
  idle_frames_.push_back(std::move(frame));
}

std::vector<Tensor> Executor::call(std::vector<Tensor> arguments,
                                   std::span<const Tensor* const> borrowed) const {
  std::vector<const Tensor*> inputs;
  std::vector<std::shared_ptr<const void>> owners;
  inputs.reserve(arguments.size() + borrowed.size());
  owners.reserve(inputs.capacity());
  for (Tensor& argument : arguments) {
    inputs.push_back(&argument);
    owners.push_back(std::move(TensorStorage::owner(argument)));
  }
  for (const Tensor* tensor : borrowed) {
    inputs.push_back(tensor);
    owners.push_back(TensorStorage::owner(*tensor));
  }
  std::vector<Tensor> outputs(plan_.outputs.size());
  run(inputs, owners, outputs);
  return outputs;
}

}  // namespace plait
