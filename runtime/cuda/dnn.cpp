#include "runtime/cuda/dnn.h"

#include "builder/scope.h"
#include "runtime/cuda/handles.h"

namespace plait::cuda {
namespace {

void check_cudnn(cudnnStatus_t status, std::string_view call) {
  if (status != CUDNN_STATUS_SUCCESS) fail("{} failed: {}", call, cudnnGetErrorString(status));
}

bool is_misaligned(const Tensor& tensor) {
  return tensor.is_cuda() && reinterpret_cast<uintptr_t>(tensor.raw()) % 16 != 0;
}

Tensor aligned_place_for(const Tensor& tensor) {
  return is_misaligned(tensor) ? temporary(tensor.dtype(), tensor.shape()) : tensor;
}

// copy_elements does nothing where a tensor is its own place.
void run_aligned(const Op& op, const Kernel& kernel, KernelContext& c) {
  std::vector<Tensor> inputs(c.input_count()), outputs(c.output_count());
  std::vector<const Tensor*> input_pointers(inputs.size());
  std::vector<Tensor*> output_pointers(outputs.size());
  for (int i = 0; i < c.input_count(); ++i) {
    if (!c.has_input(i)) continue;
    inputs[i] = op.reads_only_shape_of(i) ? c.input(i) : aligned_place_for(c.input(i));
    copy_elements(c.input(i), inputs[i]);
    input_pointers[i] = &inputs[i];
  }
  for (int i = 0; i < c.output_count(); ++i) {
    outputs[i] = aligned_place_for(c.output(i));
    output_pointers[i] = &outputs[i];
  }
  KernelCall aligned(c.attrs(), input_pointers, 0, output_pointers, host_if_any(c));
  kernel(aligned);
  for (int i = 0; i < c.output_count(); ++i) copy_elements(outputs[i], c.output(i));
}

}  // namespace

KernelRule& add_aligned(Rules& rules, const std::string& op, Kernel kernel) {
  return rules.add_maker(op, [kernel = std::move(kernel)](const NodeRef& node, auto&) -> Kernel {
    return [&op = op_of(node), kernel](KernelContext& c) { run_aligned(op, kernel, c); };
  });
}

cudnnHandle_t cudnn() {
  struct Dnn {
    Dnn() { check_cudnn(cudnnCreate(&handle), "cudnnCreate"); }
    cudnnHandle_t handle = nullptr;
  };
  Queue& queue = *Queue::current();
  if (!queue.cudnn) {
    const std::shared_ptr<Dnn> borrowed = borrow_handle<Dnn>();
    check_cudnn(cudnnSetStream(borrowed->handle, queue.cuda_stream()), "cudnnSetStream");
    queue.cudnn = borrowed;
  }
  return static_cast<Dnn*>(queue.cudnn.get())->handle;
}

}  // namespace plait::cuda
