#pragma once

#include <map>
#include <string>

#include "runtime/backend/device.h"
#include "runtime/cuda/kernels/arguments.h"
#include "runtime/cuda/memory.h"

namespace plait::cuda {

/// A stream, with the memory and the libraries' handles that are used on it.
class Queue final : public DeviceQueue {
 public:
  /// Words the values of a fault.
  using Describe = std::string (*)(const kernels::Fault&);

  Queue();
  /// Null outside a run.
  static Queue* current() { return static_cast<Queue*>(DeviceQueue::current()); }

  void accept(std::span<const Tensor* const> foreign) override;
  std::shared_ptr<void> allocate(size_t bytes) override { return pool_->take(bytes); }
  void* scratch(size_t bytes) override { return scratch_.take(bytes); }
  void* stream() override { return stream_; }
  void copy(const Tensor& from, Tensor& to) override;
  void wait() override;
  Recording record(const std::function<void()>& work) override;
  void enter(const Node& node) override;
  void leave() override { nodes_.pop_back(); }

  cudaStream_t cuda_stream() const { return stream_; }
  /// Says that the kernel is done with all the scratch memory that it has had.
  void reuse_scratch() { scratch_.reset(); }
  /// Where a kernel of the current node reports a fault, which the next wait() throws.
  kernels::FaultSite fault_site(Describe describe);
  const kernels::Fault* fault() const { return static_cast<kernels::Fault*>(fault_.get()); }

  /// Borrowed by whoever needs them first.
  std::shared_ptr<void> cublas;
  std::shared_ptr<void> cudnn;

 private:
  struct Download {
    const void* staged;
    void* target;
    size_t bytes;
  };
  /// The nodes that were running, as an error names them.
  using Site = std::pair<std::string, Describe>;

  void* stage(size_t bytes);
  void copy_bytes(void* to, const void* from, size_t bytes, cudaMemcpyKind kind);

  std::shared_ptr<void> fault_ = allocate_device(sizeof(kernels::Fault));
  std::shared_ptr<DevicePool> pool_ = std::make_shared<DevicePool>();
  Chunks scratch_{allocate_device};
  Chunks staging_{allocate_pinned};
  std::shared_ptr<CUstream_st> stream_owner_;
  cudaStream_t stream_ = nullptr;
  std::vector<Download> downloads_;
  std::vector<const Node*> nodes_;
  std::map<Site, unsigned long long> site_numbers_;
};

}  // namespace plait::cuda
