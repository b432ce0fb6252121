#include "ir/storage.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "base/memory.h"
#include "plait/op/check.h"

namespace plait {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kSmallBlock = 512;
constexpr size_t kHugePage = size_t{2} << 20;

// One allocation for the reference count and the bytes, which a tiny model's run would notice.
struct SmallBlock {
  SmallBlock() {}  // leaves the bytes uninitialised
  std::byte bytes[kSmallBlock + kAlignment];
};

void* align_up(void* pointer, size_t alignment) {
  const auto address = reinterpret_cast<uintptr_t>(pointer);
  return static_cast<std::byte*>(pointer) + (alignment - address % alignment) % alignment;
}

std::shared_ptr<void> allocate_block(size_t bytes) {
  if (bytes <= kSmallBlock) {
    auto block = std::make_shared<SmallBlock>();
    void* data = align_up(block->bytes, kAlignment);
    return {std::move(block), data};
  }
  // Aligning by hand lets malloc reuse a freed block of the same size, as its aligned forms do not.
  const size_t alignment = bytes >= kHugePage ? kHugePage : kAlignment;
  void* block = bytes < SIZE_MAX / 2 ? std::malloc(bytes + alignment) : nullptr;
  require(block != nullptr, "out of memory: {} bytes were needed", bytes);
  void* data = align_up(block, alignment);
  if (bytes >= kHugePage) madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {data, [block](void*) { std::free(block); }};
}

}  // namespace

std::shared_ptr<void> allocate(size_t bytes) {
  // A tiny model's run would notice the counting. Only a loop can pile small blocks up.
  if (bytes <= kSmallBlock && !MemoryBudget::current()) return allocate_block(bytes);
  const size_t taken = std::max(bytes, kSmallBlock);
  require_room(taken);
  return counted(allocate_block(bytes), taken);
}

Tensor owning(const Tensor& tensor) {
  return TensorStorage::owner(tensor) ? tensor : tensor.clone();
}

}  // namespace plait
