#pragma once

#include <memory>
#include <span>

#include "plait/attributes.h"
#include "plait/op/check.h"

namespace plait {

class KernelHost;

/// What a kernel sees. The shape rule has passed on these very shapes, and the outputs are
/// allocated but not initialised (unless the op has Trait::MakesOutputs). A kernel is not called if
/// all of its outputs are empty.
class KernelContext {
 public:
  const Attributes& attrs() const { return attrs_; }

  /// Captures are not counted.
  int input_count() const { return static_cast<int>(inputs_.size()) - captures_; }
  bool has_input(int i) const { return i < input_count() && inputs_[i]; }
  /// Its memory is valid only during the call: see retain().
  const Tensor& input(int i) const { return *inputs_[i]; }
  /// The input's elements, converted.
  Ints ints(int i) const;
  Floats floats(int i) const;
  /// The input as a tensor that may be kept, in a sequence or as an output. Copies only if it must.
  Tensor retain(int i) const;

  int output_count() const { return static_cast<int>(outputs_.size()); }
  Tensor& output(int i = 0) const { return *outputs_[i]; }
  /// For an op with Trait::MakesOutputs. Ignores an optional output that the node does not have.
  void set_output(int i, Tensor tensor) const;

  /// Uninitialised memory, aligned to 64 bytes, that is valid until the kernel returns or asks
  /// again. It is kept between runs, so asking costs nothing. Ask on the kernel's own thread.
  void* scratch(size_t bytes) const;
  /// In a CUDA kernel, the cudaStream_t to launch on. Null on the CPU.
  void* stream() const;

 private:
  friend struct KernelCall;
  KernelContext(const Attributes& attrs, std::span<const Tensor* const> inputs, int captures,
                std::span<Tensor* const> outputs, KernelHost* host)
      : attrs_(attrs), inputs_(inputs), captures_(captures), outputs_(outputs), host_(host) {}

  const Attributes& attrs_;
  std::span<const Tensor* const> inputs_;
  int captures_;
  std::span<Tensor* const> outputs_;
  KernelHost* host_;
  mutable std::shared_ptr<void> scratch_without_host_;
};

/// Copies between tensors of one type and size. Does nothing if they share their buffer.
void copy_elements(const Tensor& from, Tensor& to);
/// The kernel of every op with Trait::View.
void copy_kernel(KernelContext& c);

}  // namespace plait
