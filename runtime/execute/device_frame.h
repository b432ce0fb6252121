#pragma once

#include "runtime/execute/frame.h"

namespace plait {

/// A Frame whose arena lies on a device. That of a model has a queue, and ends each run by waiting
/// for it. That of a body adds its work to the queue of the kernel that runs it.
///
/// Recordable steps are postponed until one comes that is not. Each such stretch is then launched
/// as a whole, and replayed in later runs: all of a static plan, or what lies between two
/// attentions over a cache.
class DeviceFrame final : public Frame {
 public:
  using Frame::Frame;

  void run(std::span<const Tensor* const> inputs, std::span<std::shared_ptr<const void>> owners,
           std::span<Tensor> outputs, const StepObserver* observer) override;

 private:
  void run_model(Binding& binding, std::span<Tensor> outputs, const StepObserver* observer);
  void accept_foreign(std::span<const Tensor* const> inputs, std::span<Tensor> outputs);
  void run_all(Binding& binding, void* arena, std::span<Tensor> outputs,
               const StepObserver* observer);
  void launch_postponed();
  DeviceQueue::Recording* recording_of_postponed();
  void launch(BoundStep& bound);
  void transfer_open(BoundStep& bound);
  Tensor allocate_like(const Tensor& tensor, bool on_device);

  void allocate_output(Tensor& output, const Step& step) override;
  void run_open_step(BoundStep& bound) override;
  void call_kernel(BoundStep& bound) override;
  void release(std::shared_ptr<const void>& memory) override;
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
  std::vector<BoundStep*> postponed_;
  /// What the run has let go of, but those steps may use. The pool might free it.
  std::vector<std::shared_ptr<const void>> kept_for_postponed_;
  std::vector<uintptr_t> recording_key_;
};

}  // namespace plait
