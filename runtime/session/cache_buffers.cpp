#include "runtime/session/cache_buffers.h"

#include <sys/mman.h>

#include <algorithm>
#include <ranges>

#include "base/memory.h"
#include "ir/storage.h"

namespace plait {
namespace {

constexpr size_t kSmallestMapped = size_t{64} << 10;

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

// Each tensor has a count of its own, or a run would take it for shared and return a copy.
Tensor view_of(const std::shared_ptr<void>& memory, DType dtype, Shape shape) {
  return Tensor::borrow(dtype, std::move(shape), memory.get(),
                        std::make_shared<std::shared_ptr<void>>(memory));
}

std::byte* bytes_of(const Tensor& tensor) {
  return static_cast<std::byte*>(TensorStorage::data(const_cast<Tensor&>(tensor)));
}

}  // namespace

CacheBuffers::Transaction::Transaction(CacheBuffers& buffers)
    : buffers_(buffers), previous_(std::exchange(current_buffers, &buffers)) {}

CacheBuffers::Transaction::~Transaction() {
  for (const auto& [place, bytes] : std::views::reverse(buffers_.overwritten_))
    std::ranges::copy(bytes, place);
  commit();
  current_buffers = previous_;
}

CacheBuffers* CacheBuffers::current() {
  return current_buffers;
}

Tensor CacheBuffers::make(DType dtype, Shape shape) {
  const size_t bytes = Tensor::borrow(dtype, shape, nullptr).bytes();
  require_room(bytes);
  Buffer buffer{nullptr, 4 * bytes, 2 * bytes};
  // Under a memory limit, all of a buffer counts.
  if (buffer.capacity >= kSmallestMapped && !MemoryBudget::current())
    buffer.memory = map_pages(buffer.capacity, bytes);
  if (!buffer.memory) {
    buffer.capacity = buffer.comfortable = bytes + bytes / 2;
    buffer.memory = allocate(buffer.capacity);
  }
  buffers_[buffer.memory.get()] = buffer;
  return view_of(buffer.memory, dtype, std::move(shape));
}

Tensor CacheBuffers::lengthened(const Tensor& cache, int64_t length) {
  Shape shape = cache.shape();
  shape[0] = length;
  Tensor whole = Tensor::borrow(cache.dtype(), std::move(shape), nullptr);
  const auto held = buffers_.find(cache.raw());
  if (held != buffers_.end() && whole.bytes() <= held->second.capacity) {
    whole = view_of(held->second.memory, whole.dtype(), whole.shape());
  } else {
    whole = make(whole.dtype(), whole.shape());
    std::copy_n(bytes_of(cache), cache.bytes(), bytes_of(whole));
  }
  std::fill(bytes_of(whole) + cache.bytes(), bytes_of(whole) + whole.bytes(), std::byte{0});
  return whole;
}

void CacheBuffers::preserve(const Tensor& cache, int64_t begin, int64_t end) {
  if (begin >= end) return;
  const size_t step = cache.bytes() / cache.dim(0);
  std::byte* first = bytes_of(cache) + begin * step;
  overwritten_.emplace_back(first, std::vector(first, first + (end - begin) * step));
}

void CacheBuffers::make_room(Tensor& cache) {
  const auto held = buffers_.find(cache.raw());
  if (held != buffers_.end() && cache.bytes() <= held->second.comfortable) return;
  Tensor moved = make(cache.dtype(), cache.shape());
  std::copy_n(bytes_of(cache), cache.bytes(), bytes_of(moved));
  buffers_.erase(cache.raw());
  cache = std::move(moved);
}

void CacheBuffers::keep_only(std::span<const Tensor> caches) {
  std::erase_if(buffers_, [&](const auto& entry) {
    return std::ranges::find(caches, entry.first, [](const Tensor& t) { return t.raw(); }) ==
           caches.end();
  });
}

}  // namespace plait
