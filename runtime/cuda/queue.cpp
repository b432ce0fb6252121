#include "runtime/cuda/queue.h"

#include <algorithm>
#include <cstring>

#include "plait/op/check.h"
#include "runtime/cuda/status.h"

namespace plait::cuda {
namespace {

// Pinned memory is scarce. A larger tensor is left to the driver, which stages it piece by piece.
constexpr size_t kLargestStaged = size_t{64} << 20;
constexpr size_t kMaxStaging = size_t{256} << 20;

}  // namespace

Queue::Queue() {
  check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
  stream_owner_.reset(stream_, [](cudaStream_t stream) {
    check_release(cudaStreamDestroy(stream), "cudaStreamDestroy");
  });
  check(cudaMemsetAsync(fault_.get(), 0, sizeof(kernels::Fault), stream_), "cudaMemsetAsync");
}

void Queue::accept(std::span<const Tensor* const> foreign) {
  for (const Tensor* tensor : foreign) {
    cudaPointerAttributes where{};
    check(cudaPointerGetAttributes(&where, tensor->raw()), "cudaPointerGetAttributes");
    const bool on_device = where.type == cudaMemoryTypeDevice && where.device == 0;
    require(on_device || where.type == cudaMemoryTypeManaged,
            "{} does not lie in the memory of CUDA device 0", *tensor);
  }
  // By DLPack's rules, that is the stream on which a producer makes its tensor ready.
  check(cudaStreamSynchronize(cudaStreamLegacy), "cudaStreamSynchronize");
}

void Queue::copy_bytes(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  check(cudaMemcpyAsync(to, from, bytes, kind, stream_), "cudaMemcpyAsync");
}

void* Queue::stage(size_t bytes) {
  if (staging_.taken() + bytes > kMaxStaging) wait();
  return staging_.take(bytes);
}

void Queue::copy(const Tensor& from, Tensor& to) {
  const size_t bytes = from.bytes();
  if (bytes == 0 || from.raw() == to.raw()) return;
  if (from.is_cuda() && to.is_cuda())
    return copy_bytes(to.raw(), from.raw(), bytes, cudaMemcpyDeviceToDevice);
  const cudaMemcpyKind kind = to.is_cuda() ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost;
  if (bytes > kLargestStaged) {
    copy_bytes(to.raw(), from.raw(), bytes, kind);
    return wait();  // The caller's memory may be pinned, and then has not been read yet.
  }
  void* staged = stage(bytes);
  if (to.is_cuda()) {
    std::memcpy(staged, from.raw(), bytes);
    copy_bytes(to.raw(), staged, bytes, kind);
  } else {
    copy_bytes(staged, from.raw(), bytes, kind);
    downloads_.push_back({staged, to.raw(), bytes});
  }
}

void Queue::wait() {
  const std::vector<Download> downloads = std::exchange(downloads_, {});
  kernels::Fault* found = nullptr;
  if (!site_numbers_.empty()) {
    found = static_cast<kernels::Fault*>(staging_.take(sizeof(kernels::Fault)));
    copy_bytes(found, fault_.get(), sizeof(kernels::Fault), cudaMemcpyDeviceToHost);
  }
  check(cudaStreamSynchronize(stream_), "cudaStreamSynchronize");
  staging_.reset();
  for (const auto& [site, number] : site_numbers_) {
    if (number == found->site) fail("{}{}", site.first, site.second(*found));
  }
  for (const auto& [staged, target, bytes] : downloads) std::memcpy(target, staged, bytes);
}

// Any thread of the process can spoil a capture, by waiting for the whole device.
DeviceQueue::Recording Queue::record(const std::function<void()>& work) {
  check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal),
        "cudaStreamBeginCapture");
  const size_t depth = nodes_.size();
  bool is_whole = true;
  try {
    work();
  } catch (const std::exception&) {
    is_whole = false;
    nodes_.resize(depth);
  }
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t made = nullptr;
  is_whole &= cudaStreamEndCapture(stream_, &graph) == cudaSuccess;
  is_whole = is_whole && cudaGraphInstantiate(&made, graph, 0) == cudaSuccess;
  if (graph) check_release(cudaGraphDestroy(graph), "cudaGraphDestroy");
  if (!is_whole) {
    cudaGetLastError();
    return nullptr;
  }
  const std::shared_ptr<CUgraphExec_st> executable(made, [](cudaGraphExec_t each) {
    check_release(cudaGraphExecDestroy(each), "cudaGraphExecDestroy");
  });
  return [executable, stream = stream_] {
    check(cudaGraphLaunch(executable.get(), stream), "cudaGraphLaunch");
  };
}

void Queue::enter(const Node& node) {
  nodes_.push_back(&node);
  scratch_.reset();
}

kernels::FaultSite Queue::fault_site(Describe describe) {
  std::string nodes;
  for (const Node* node : nodes_) nodes += plait::describe(*node) + ": ";
  const auto entry = site_numbers_.try_emplace({nodes, describe}, site_numbers_.size() + 1).first;
  return {static_cast<kernels::Fault*>(fault_.get()), entry->second};
}

}  // namespace plait::cuda
