// The runtime's calls for devices, errors, memory and launches. The device has sm_80's limits.
#include <cstdlib>
#include <cstring>
#include <utility>
#include <vector>

#include "counters.h"
#include "cuda_emulator/launch.h"
#include "failure.h"
#include "grid.h"
#include "memory.h"
#include "streams.h"

namespace cuda_emulator {
namespace {

// A side of a copy, which must lie where the copy's kind says.
void check_side(const void* pointer, size_t bytes, bool on_device, const char* side) {
  const Allocation allocation = allocation_at(pointer);
  const bool fits = allocation.holds(uintptr_t(pointer), bytes);
  const bool is_pageable = pointer && allocation.space == Space::Pageable;
  if (allocation.space == (on_device ? Space::Device : Space::Pinned) && fits) return;
  if (!on_device && is_pageable) return;
  require(false, cudaErrorInvalidValue, "the {} must be {} bytes of {} memory, but is {}", side,
          bytes, on_device ? "device" : "host", describe_address(pointer));
}

void copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  if (bytes == 0) return;
  const Space source = allocation_at(from).space, target = allocation_at(to).space;
  const auto on_device = [&](Space space, cudaMemcpyKind one_way) {
    if (kind == cudaMemcpyDefault) return space == Space::Device;
    return kind == one_way || kind == cudaMemcpyDeviceToDevice;
  };
  check_side(from, bytes, on_device(source, cudaMemcpyDeviceToHost), "source of a copy");
  check_side(to, bytes, on_device(target, cudaMemcpyHostToDevice), "target of a copy");
  require(uintptr_t(to) - uintptr_t(from) >= bytes && uintptr_t(from) - uintptr_t(to) >= bytes,
          cudaErrorInvalidValue, "the source and the target of a copy overlap");
  require(!is_capturing(stream) || (source != Space::Pageable && target != Space::Pageable),
          cudaErrorStreamCaptureUnsupported, "a copy of pageable memory was captured");

  // A pageable source is staged before the call returns. Nothing else is read until the copy runs.
  std::vector<char> staged;
  if (source == Space::Pageable) {
    staged.assign(static_cast<const char*>(from), static_cast<const char*>(from) + bytes);
  }
  enqueue(stream, [=, staged = std::move(staged)] {
    if (source != Space::Pageable) require_reachable(from, bytes, "the source of a copy");
    if (target != Space::Pageable) require_reachable(to, bytes, "the target of a copy");
    if (source != Space::Device) counters.bytes_to_device += bytes;
    if (target != Space::Device) counters.bytes_to_host += bytes;
    std::memcpy(to, staged.empty() ? from : staged.data(), bytes);
  });
}

cudaError_t allocate_call(Space space, void** pointer, size_t bytes) {
  return runtime_call([&] {
    require_no_capture("an allocation");
    ++counters.allocations;
    counters.bytes_allocated += bytes;
    *pointer = allocate(space, bytes);
  });
}

cudaError_t free_call(Space space, void* pointer) {
  return runtime_call([&] {
    require_no_capture("cudaFree or cudaFreeHost");
    if (pointer) synchronize_device();
    release(space, pointer);
  });
}

void check_launch(const Kernel& kernel, dim3 grid, dim3 block, size_t shared_bytes) {
  const uint64_t threads = uint64_t{block.x} * block.y * block.z;
  require(0 < threads && threads <= kMaxThreads && block.z <= 64, cudaErrorInvalidConfiguration,
          "a block of {} x {} x {} threads is outside the limits", block.x, block.y, block.z);
  require(grid.x - 1 < INT32_MAX && grid.y - 1 < 65535 && grid.z - 1 < 65535,
          cudaErrorInvalidConfiguration, "a grid of {} x {} x {} blocks is outside the limits",
          grid.x, grid.y, grid.z);
  require(shared_bytes <= kMaxSharedBytes, cudaErrorInvalidValue,
          "a block may have {} bytes of shared memory, not {}", kMaxSharedBytes, shared_bytes);
  require(kernel.argument_bytes <= 32764, cudaErrorInvalidValue,
          "a kernel's arguments take {} bytes, which is over the limit", kernel.argument_bytes);
}

}  // namespace

cudaError_t launch(const Kernel& kernel, dim3 grid, dim3 block, void** arguments,
                   size_t shared_bytes, cudaStream_t stream) {
  return runtime_call([&] {
    check_launch(kernel, grid, block, shared_bytes);
    std::vector<char> bytes(kernel.argument_bytes);
    kernel.pack(arguments, bytes.data());
    enqueue(stream, [=, bytes = std::move(bytes)] { run_grid(kernel, grid, block, bytes.data()); });
  });
}

}  // namespace cuda_emulator

using namespace cuda_emulator;

extern "C" Counters cuda_emulator_counters() {
  const auto lock = lock_device();
  return counters;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  return runtime_call([&] {
    const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
    *count = visible && (*visible == '\0' || *visible == '-') ? 0 : 1;
    require(*count > 0, cudaErrorNoDevice, "no CUDA-capable device is detected");
  });
}

cudaError_t cudaGetDevice(int* device) {
  return runtime_call([&] { *device = 0; });
}

cudaError_t cudaSetDevice(int device) {
  return runtime_call(
      [&] { require(device == 0, cudaErrorInvalidDevice, "there is no device {}", device); });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return runtime_call([&] {
    require(device == 0, cudaErrorInvalidDevice, "there is no device {}", device);
    require(attribute == cudaDevAttrComputeCapabilityMajor ||
                attribute == cudaDevAttrComputeCapabilityMinor,
            cudaErrorInvalidValue, "the attribute {} is not emulated", int{attribute});
    const char* claimed = std::getenv("CUDA_EMULATOR_CAPABILITY");
    const int capability = claimed ? std::atoi(claimed) : 80;
    *value = attribute == cudaDevAttrComputeCapabilityMajor ? capability / 10 : capability % 10;
  });
}

// Unlike the real call, this leaves allocations and handles alive.
cudaError_t cudaDeviceReset() {
  const auto lock = lock_device();
  try {
    synchronize_device();  // After a fault, this only empties the queues.
  } catch (const Failure&) {
    clear_fault();
  }
  last_error() = cudaSuccess;
  return cudaSuccess;
}

cudaError_t cudaGetLastError() {
  runtime_call([] {});
  return std::exchange(last_error(), cudaSuccess);
}

const char* cudaGetErrorString(cudaError_t error) {
  return reason_for(error);
}

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  return allocate_call(Space::Device, pointer, bytes);
}

cudaError_t cudaMallocHost(void** pointer, size_t bytes) {
  return allocate_call(Space::Pinned, pointer, bytes);
}

cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned) {
  return allocate_call(Space::Pinned, pointer, bytes);
}

cudaError_t cudaFree(void* pointer) {
  return free_call(Space::Device, pointer);
}

cudaError_t cudaFreeHost(void* pointer) {
  return free_call(Space::Pinned, pointer);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  return runtime_call([&] {
    const Space space = allocation_at(pointer).space;
    *attributes = {.type = cudaMemoryTypeUnregistered, .device = cudaInvalidDeviceId};
    if (space == Space::Pageable) return;
    attributes->type = space == Space::Device ? cudaMemoryTypeDevice : cudaMemoryTypeHost;
    attributes->device = 0;
    attributes->devicePointer = const_cast<void*>(pointer);
    if (space == Space::Pinned) attributes->hostPointer = attributes->devicePointer;
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return runtime_call([&] { copy(to, from, bytes, kind, stream); });
}

cudaError_t cudaMemsetAsync(void* pointer, int value, size_t bytes, cudaStream_t stream) {
  return runtime_call([&] {
    if (bytes == 0) return;
    check_side(pointer, bytes, true, "target of a memset");
    enqueue(stream, [=] {
      require_reachable(pointer, bytes, "the target of a memset");
      std::memset(pointer, value, bytes);
    });
  });
}
