#include "runtime/session/cache_buffers.h"

#include <sys/mman.h>

#include <algorithm>
#include <ranges>

#include "base/memory.h"
#include "ir/device_memory.h"
#include "ir/storage.h"
#include "plait/op/kernel_context.h"
#include "runtime/backend/device.h"

namespace plait {
namespace {

constexpr size_t kSmallestMapped = size_t{64} << 10;
constexpr size_t kSmallestOnDevice = size_t{64} << 10;

thread_local CacheBuffers* current_buffers = nullptr;

// Pages that are never touched cost nothing, so a buffer starts a quarter full. The heap would not
// do: it hands out pages that were touched before, and keeps those that are freed.
std::shared_ptr<void> map_pages(size_t capacity, size_t used) {
  require_room(used);
  void* data = mmap(nullptr, capacity, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) return nullptr;
  madvise(data, used, MADV_HUGEPAGE);
  constexpr int kPopulateWrite = 23;  // faults the pages in at once, from Linux 5.14 on
  madvise(data, used, kPopulateWrite);
  return counted({data, [capacity](void* pages) { munmap(pages, capacity); }}, used);
}

}  // namespace

CacheBuffers::Use::Use(CacheBuffers& buffers)
    : previous_(std::exchange(current_buffers, &buffers)) {}

CacheBuffers::Use::~Use() {
  current_buffers = previous_;
}

CacheBuffers* CacheBuffers::current() {
  return current_buffers;
}

CacheBuffers::Buffer CacheBuffers::buffer_for(size_t bytes) const {
  const size_t roomy = bytes + bytes / 2;
  if (on_device_) {
    // A queue's pool would keep each buffer that is outgrown.
    const DeviceQueue::Use outside_any_run(nullptr);
    const size_t capacity = std::max(roomy, kSmallestOnDevice);
    Tensor memory = device_memory().allocate(DType::UInt8, {static_cast<int64_t>(capacity)});
    return {{std::make_shared<Tensor>(memory), memory.raw()}, capacity, capacity - capacity / 8};
  }
  require_room(bytes);
  // Under a memory limit, all of a buffer counts.
  if (4 * bytes >= kSmallestMapped && !MemoryBudget::current()) {
    if (std::shared_ptr<void> pages = map_pages(4 * bytes, bytes))
      return {std::move(pages), 4 * bytes, 2 * bytes};
  }
  return {allocate(roomy), roomy, roomy};
}

// Each tensor has a count of its own, or a run would take it for shared and return a copy.
Tensor CacheBuffers::view_of(const Buffer& buffer, DType dtype, Shape shape) const {
  const auto wrap = on_device_ ? Tensor::borrow_cuda : Tensor::borrow;
  return wrap(dtype, std::move(shape), buffer.memory.get(),
              std::make_shared<std::shared_ptr<void>>(buffer.memory));
}

Tensor CacheBuffers::make(DType dtype, Shape shape) {
  const Buffer buffer = buffer_for(Tensor::borrow(dtype, shape, nullptr).bytes());
  return view_of(buffers_[buffer.memory.get()] = buffer, dtype, std::move(shape));
}

Tensor CacheBuffers::lengthened(const Tensor& cache, int64_t length) {
  Shape shape = cache.shape();
  shape[0] = length;
  const auto held = buffers_.find(cache.raw());
  const size_t bytes = Tensor::borrow(cache.dtype(), shape, nullptr).bytes();
  if (held != buffers_.end() && bytes <= held->second.capacity)
    return view_of(held->second, cache.dtype(), std::move(shape));
  Tensor whole = make(cache.dtype(), std::move(shape));
  Tensor old_steps = steps_of(whole, 0, cache.dim(0));
  copy_elements(cache, old_steps);
  return whole;
}

void CacheBuffers::preserve(const Tensor& cache, int64_t begin, int64_t end) {
  if (begin >= end) return;
  Tensor steps = steps_of(cache, begin, end);
  TensorStorage::owner(steps) = buffers_.at(cache.raw()).memory;
  overwritten_.emplace_back(steps, steps.clone());
}

void CacheBuffers::roll_back() {
  auto overwritten = std::exchange(overwritten_, {});
  for (auto& [steps, copy] : std::views::reverse(overwritten)) copy_elements(copy, steps);
}

void CacheBuffers::make_room(Tensor& cache) {
  const auto held = buffers_.find(cache.raw());
  if (held != buffers_.end() && cache.bytes() <= held->second.comfortable) return;
  Tensor moved = make(cache.dtype(), cache.shape());
  copy_elements(cache, moved);
  buffers_.erase(cache.raw());
  cache = std::move(moved);
}

void CacheBuffers::keep_only(std::span<const Tensor> caches) {
  std::erase_if(buffers_, [&](const auto& entry) {
    return std::ranges::find(caches, entry.first, [](const Tensor& t) { return t.raw(); }) ==
           caches.end();
  });
}

Tensor steps_of(const Tensor& cache, int64_t begin, int64_t end) {
  Shape shape = cache.shape();
  const size_t step_bytes = shape[0] ? cache.bytes() / shape[0] : 0;
  shape[0] = end - begin;
  const auto wrap = cache.is_cuda() ? Tensor::borrow_cuda : Tensor::borrow;
  void* first = static_cast<std::byte*>(const_cast<void*>(cache.raw())) + begin * step_bytes;
  return wrap(cache.dtype(), std::move(shape), first, nullptr);
}

}  // namespace plait
