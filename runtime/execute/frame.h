#pragma once

#include <list>
#include <memory>
#include <span>

#include "ir/kernel_context.h"
#include "runtime/execute/block_pool.h"
#include "runtime/execute/program.h"
#include "runtime/plan/binding.h"

namespace plait {

/// All that a run changes: the arena, scratch memory, and the bindings of recent input shapes.
class Frame : protected KernelHost {
 public:
  explicit Frame(const Plan& plan) : plan_(plan) {}

  /// See Executor::run.
  virtual void run(std::span<const Tensor* const> inputs,
                   std::span<std::shared_ptr<const void>> owners, std::span<Tensor> outputs,
                   const StepObserver* observer);

 protected:
  // The three parts of a run.
  Binding& start(std::span<const Tensor* const> inputs,
                 std::span<std::shared_ptr<const void>> owners);
  void run_steps(Binding& binding, std::byte* arena, std::span<Tensor> outputs,
                 const StepObserver* observer);
  void finish(Binding& binding, std::span<Tensor> outputs);

  virtual void allocate_output(Tensor& output, const Step& step);
  virtual void run_open_step(BoundStep& bound);
  virtual void call_kernel(BoundStep& bound);
  virtual void release(std::shared_ptr<const void>& memory) { memory.reset(); }
  virtual void copy_result(const Tensor& value, Tensor& result) { copy_elements(value, result); }

  std::vector<Tensor> run_body(std::string_view body, std::vector<Tensor> arguments) override;
  void* scratch(size_t bytes) override { return scratch_.reserve(bytes); }

  const Plan& plan_;
  std::shared_ptr<BlockPool> pool_ = std::make_shared<BlockPool>();
  BoundStep* current_ = nullptr;

 private:
  /// Memory that only grows, and whose contents are lost when it does.
  class Workspace {
   public:
    std::byte* reserve(size_t bytes);

   private:
    std::shared_ptr<void> memory_;
    size_t bytes_ = 0;
  };

  Binding& binding_for(std::span<const Tensor* const> inputs);
  bool bind_for_growth(std::span<const Tensor* const> inputs);
  void run_step(BoundStep& bound, std::byte* arena, std::span<Tensor> results);
  void place(Tensor& output, const Allocation& allocation, const Step& step, std::byte* arena,
             std::span<Tensor> results);
  void update_open_shapes(BoundStep& bound);
  void deliver(size_t index, Tensor& result);

  uint64_t next_draw() override { return current_->step->draws++; }
  std::shared_ptr<void>& shape_state() override { return current_->kernel_state; }

  /// The most recently used comes first.
  std::list<Binding> bindings_;
  Workspace arena_, scratch_;
  Ints key_;
  std::vector<bool> futile_growth_;
};

}  // namespace plait
