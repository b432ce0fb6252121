#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "ir/graph.h"
#include "ir/op_definition.h"
#include "plait/op/kernel_context.h"

namespace plait {

/// What a kernel may ask of whoever runs it.
class KernelHost {
 public:
  virtual ~KernelHost() = default;
  /// Runs a body of the node on the arguments, then the captures. The body may overwrite an
  /// argument that nothing else shares, so move in what is no longer needed.
  virtual std::vector<Tensor> run_body(std::string_view body, std::vector<Tensor> arguments) = 0;
  /// How many times this was asked of this node before: what makes random ops differ between runs.
  virtual uint64_t next_draw() = 0;
  /// Memory that is valid until the kernel returns or asks again, aligned to 64 bytes.
  virtual void* scratch(size_t bytes) = 0;
  /// A place for whatever the kernel derives from its inputs' shapes. It is private to the run,
  /// and is kept for later runs with the same shapes.
  virtual std::shared_ptr<void>& shape_state() = 0;
  /// The queue of the device that the kernel runs on, if it has one.
  virtual void* stream() { return nullptr; }
};

/// A KernelContext, as made by whoever calls a kernel.
struct KernelCall : KernelContext {
  /// An absent input is null. `host` is null when a node is evaluated outside a run.
  KernelCall(const Attributes& attrs, std::span<const Tensor* const> inputs, int captures,
             std::span<Tensor* const> outputs, KernelHost* host)
      : KernelContext(attrs, inputs, captures, outputs, host) {}

  static KernelHost* host(const KernelContext& c) { return c.host_; }
  static auto captures(const KernelContext& c) { return c.inputs_.last(c.captures_); }
};

inline KernelHost* host_if_any(const KernelContext& c) {
  return KernelCall::host(c);
}
/// Throws outside a run.
KernelHost& host_of(const KernelContext& c);
inline std::span<const Tensor* const> captures_of(const KernelContext& c) {
  return KernelCall::captures(c);
}

/// Calls the op's reference kernel, widening its tensors if it has Trait::Widened.
void run_reference(const Op& op, KernelContext& c);

}  // namespace plait
