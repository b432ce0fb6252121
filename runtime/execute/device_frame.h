#pragma once

#include "runtime/execute/frame.h"

namespace plait {

/// A Frame whose arena lies on a device. That of a model has a queue, and ends each run by waiting
/// for it. That of a body adds its work to the queue of the kernel that runs it.
class DeviceFrame final : public Frame {
 public:
  using Frame::Frame;

  void run(std::span<const Tensor* const> inputs, std::span<std::shared_ptr<const void>> owners,
           std::span<Tensor> outputs, const StepObserver* observer) override;

 private:
  void run_model(Binding& binding, std::span<Tensor> outputs, const StepObserver* observer);
  void accept_foreign(std::span<const Tensor* const> inputs, std::span<Tensor> outputs);
  void run_recorded(Binding& binding);
  void launch(BoundStep& bound);
  void transfer_open(BoundStep& bound);
  Tensor allocate_like(const Tensor& tensor, bool on_device);

  void allocate_output(Tensor& output, const Step& step) override;
  void run_open_step(BoundStep& bound) override;
  void call_kernel(BoundStep& bound) override;
  void copy_result(const Tensor& value, Tensor& result) override;

  std::vector<Tensor> run_body(std::string_view body, std::vector<Tensor> arguments) override;
  void* scratch(size_t bytes) override;
  void* stream() override;

  std::unique_ptr<DeviceQueue> own_queue_;
  DeviceQueue* queue_ = nullptr;
  std::shared_ptr<void> device_arena_;
  size_t device_arena_bytes_ = 0;
  bool has_shared_memory_ = false;
  /// Steps are timed, so each is waited for.
  bool waits_for_steps_ = false;
  /// Kernels are only listed in `postponed_`, until every tensor has its address.
  bool postpones_ = false;
  std::vector<BoundStep*> postponed_;
  std::vector<const void*> addresses_;
};

}  // namespace plait
