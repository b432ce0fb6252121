// What each family of the CUDA back end adds to it, and what their kernels have in common.
#pragma once

#include <map>
#include <string>

#include "ir/kernel_context.h"
#include "runtime/cuda/queue.h"
#include "runtime/cuda/status.h"

namespace plait::cuda {

struct Settings {
  /// Whether float32 products may round their operands to 10 bits of mantissa.
  bool tf32;
};

/// How the device runs one op, on tensors of numbers.
struct Rule {
  /// See Backend::kernel.
  using Maker = std::function<Kernel(const NodeRef&, std::vector<bool>& absorbed)>;

  /// These inputs are read on the host.
  Rule& on_host(std::initializer_list<int> inputs);
  /// Other nodes are decomposed.
  Rule& only_if(std::function<bool(const NodeRef&)> condition);
  Rule& unrecordable();

  Maker make;
  DeviceSupport support = {};
  std::function<bool(const NodeRef&)> accepts = nullptr;
};

struct Rules {
  Rule& add(const std::string& op, Kernel kernel);
  Rule& add_maker(const std::string& op, Rule::Maker make);

  Settings settings;
  std::map<std::string, Rule, std::less<>> by_op = {};
  /// These are needed for the kernels to take a graph. They run together with decomposition.
  PatternSet preparations = {};
  /// These only make it faster, and run last.
  PatternSet fusions = {};
};

void add_elementwise(Rules& rules);
void add_movement(Rules& rules);
void add_reductions(Rules& rules);
void add_ordering(Rules& rules);
void add_matmul(Rules& rules);
void add_convolution(Rules& rules);
void add_pooling(Rules& rules);
void add_normalization(Rules& rules);
void add_signals(Rules& rules);
void add_ctc(Rules& rules);
void add_random(Rules& rules);
void add_updates(Rules& rules);
void add_extensions(Rules& rules);

// For kernels. All of these use the current queue.

template <class Arguments>
void launch(const Arguments& arguments) {
  check(kernels::launch(arguments, Queue::current()->cuda_stream()), "cudaLaunchKernel");
}

/// Uninitialised, and valid until the kernel returns.
Tensor temporary(DType dtype, Shape shape);
/// Uninitialised, with memory of its own.
Tensor device_tensor(DType dtype, Shape shape);
/// A copy that any queue may read at once. This waits, so it is for what is kept between runs.
Tensor upload(const Tensor& tensor);

inline kernels::Array array_of(const Tensor& tensor) {
  return {const_cast<void*>(tensor.raw()), static_cast<kernels::Type>(tensor.dtype())};
}
/// With null data if the input is absent.
kernels::Array optional_array(const KernelContext& c, int input);
/// The address of an element.
void* address(const Tensor& tensor, int64_t offset);
/// The only element of a tensor on the host.
kernels::Bits bits_of(const Tensor& scalar);
kernels::Lines lines_along(const Shape& shape, int64_t axis);

/// Converts as Cast does.
void cast_into(const Tensor& from, Tensor& to);
/// The tensor itself if it has the type, else a temporary copy that does.
Tensor cast(const Tensor& tensor, DType dtype);
/// Calls `write` on the tensor if it has the type, else on a temporary that is then cast into it.
void write_as(Tensor& tensor, DType dtype, const std::function<void(Tensor&)>& write);

/// Reduces x into y, where `kept` is the shape of y with 1 on the reduced axes.
void reduce(kernels::Combine combine, const Tensor& x, const Shape& kept, Tensor& y);
/// A temporary 0, 1, ... count - 1.
Tensor positions(int64_t count);

struct Sorted {
  Tensor keys;
  Tensor values;
};
/// A stable sort of int64 values by the low bits of their keys, into temporaries.
Sorted sort_by_key(const Tensor& keys, const Tensor& values, int key_bits = 64);

/// The kernel's state for these shapes: made by `make` on the first run, and then kept.
template <class Make>
auto& kept_state(KernelContext& c, const Make& make) {
  using State = decltype(make());
  std::shared_ptr<void>& held = host_of(c).shape_state();
  if (!held) held = std::make_shared<State>(make());
  return *static_cast<State*>(held.get());
}

}  // namespace plait::cuda
