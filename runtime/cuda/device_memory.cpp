#include "ir/device_memory.h"
#include "runtime/cuda/axes.h"
#include "runtime/cuda/cuda_backend.h"
#include "runtime/cuda/rules.h"

namespace plait::cuda {
namespace {

// The thread's own stream, which waits for the legacy stream and so for a DLPack producer.
void outside_run(const std::function<void(cudaStream_t)>& work) {
  require_device();
  work(cudaStreamPerThread);
  check(cudaStreamSynchronize(cudaStreamPerThread), "cudaStreamSynchronize");
}

void launch_copy(const Tensor& from, int64_t from_offset, Tensor& to, int64_t to_offset,
                 const Axes& axes, cudaStream_t stream) {
  axes.for_each_walk([&](const kernels::Walk& walk, const Ints& offsets) {
    kernels::Copy copy{.walk = walk, .width = static_cast<int>(size_of(to.dtype()))};
    copy.to = address(to, to_offset + offsets[1]);
    if (from.is_cuda()) {
      copy.from = address(from, from_offset + offsets[0]);
    } else {
      copy.literal = bits_of(from);
    }
    check(kernels::launch(copy, stream), "cudaLaunchKernel");
  });
}

class CudaMemory final : public DeviceMemory {
 public:
  Tensor allocate(DType dtype, Shape shape) override {
    if (!Queue::current()) require_device();
    return device_tensor(dtype, std::move(shape));
  }

  void copy(const Tensor& from, Tensor& to) override {
    if (from.size() == 0) return;
    if (Queue* queue = Queue::current()) {
      queue->copy(from, to);
      if (!to.is_cuda()) queue->wait();
      return;
    }
    const cudaMemcpyKind to_device =
        from.is_cuda() ? cudaMemcpyDeviceToDevice : cudaMemcpyHostToDevice;
    const cudaMemcpyKind kind = to.is_cuda() ? to_device : cudaMemcpyDeviceToHost;
    outside_run([&](cudaStream_t stream) {
      check(cudaMemcpyAsync(to.raw(), from.raw(), from.bytes(), kind, stream), "cudaMemcpyAsync");
    });
  }

  void copy_strided(const Tensor& from, int64_t from_offset, Tensor& to, int64_t to_offset,
                    std::span<const Axis> given) override {
    Axes axes(2);
    for (const Axis& axis : given) axes.add_outer(axis.size, {axis.from_stride, axis.to_stride});
    // One element from the host goes as an argument of the kernel.
    const Tensor source = from.size() == 1 ? from : to_cuda(from);
    const auto work = [&](cudaStream_t stream) {
      launch_copy(source, from_offset, to, to_offset, axes, stream);
    };
    Queue::current() ? work(Queue::current()->cuda_stream()) : outside_run(work);
  }
};

}  // namespace

DeviceMemory& memory() {
  static CudaMemory only;
  return only;
}

}  // namespace plait::cuda
