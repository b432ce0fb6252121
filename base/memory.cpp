#include "base/memory.h"

#include <malloc.h>

#include <algorithm>

#include "base/system_memory.h"
#include "plait/op/check.h"

namespace plait {
namespace {

// A smaller block is written at once, so the system knows of it. A larger may still be untouched.
constexpr size_t kLargeBlock = size_t{2} << 20;
// Left free for all that is not a tensor, and the least that is allocated between two inquiries.
constexpr size_t kMargin = size_t{16} << 20;

thread_local MemoryBudget* current_budget = nullptr;
// What this thread may allocate before it asks the system again, which takes tens of microseconds.
thread_local size_t allowance = kMargin;

std::atomic<size_t> in_large_blocks = 0;
std::atomic<size_t> allocated_since_trim = 0;

void ask_the_system(size_t bytes) {
  const SystemMemory memory = system_memory();
  const size_t unclaimed = memory.total - std::min<size_t>(in_large_blocks, memory.total);
  const size_t spare = std::min<size_t>(memory.available, unclaimed);
  const size_t room = spare - std::min(kMargin, spare);
  require(bytes <= room, "out of memory: {} bytes were needed, and the system has {} left", bytes,
          room);
  constexpr size_t kCompetingThreads = 32;
  allowance = std::max(kMargin, (room - bytes) / kCompetingThreads);
}

}  // namespace

MemoryBudget::Use::Use(MemoryBudget* budget) : previous_(std::exchange(current_budget, budget)) {}

MemoryBudget::Use::~Use() {
  current_budget = previous_;
}

MemoryBudget* MemoryBudget::current() {
  return current_budget;
}

void MemoryBudget::require_room(size_t bytes) const {
  const size_t used = used_;
  require(bytes <= limit_ - used,
          "over the memory limit of {} bytes: {} were needed, with {} in use", limit_, bytes, used);
}

void MemoryBudget::charge(const void* block, size_t bytes) {
  const std::lock_guard lock(mutex_);
  if (blocks_.contains(block)) return;
  require_room(bytes);
  blocks_.emplace(block, bytes);
  used_ += bytes;
}

void MemoryBudget::refund(const void* block) {
  if (!mutex_.is_usable()) return;
  const std::lock_guard lock(mutex_);
  if (const auto entry = blocks_.extract(block)) used_ -= entry.mapped();
}

void MemoryBudget::refund(const Tensor& value) {
  if (value.kind() == Kind::Tensor) refund(value.raw());
  if (value.kind() != Kind::Sequence && value.kind() != Kind::Map) return;
  for (const Tensor& item : value.items()) refund(item);
}

void require_room(size_t bytes) {
  if (current_budget) current_budget->require_room(bytes);
  if (bytes > allowance) [[unlikely]]
    return ask_the_system(bytes);
  allowance -= bytes;
}

std::shared_ptr<void> counted(std::shared_ptr<void> block, size_t bytes) {
  constexpr size_t kPage = 4096;
  if (bytes >= kPage) allocated_since_trim.fetch_add(bytes, std::memory_order_relaxed);
  const size_t large = bytes >= kLargeBlock ? bytes : 0;
  if (!large && !current_budget) return block;

  void* data = block.get();
  const auto budget = current_budget ? current_budget->shared_from_this() : nullptr;
  in_large_blocks += large;
  // A deleter lives on for as long as there are weak pointers, so it lets the block go by hand.
  std::shared_ptr<void> result(data, [block = std::move(block), budget, large](void*) mutable {
    if (budget) budget->refund(block.get());
    in_large_blocks -= large;
    block.reset();
  });
  if (budget) budget->charge(data, bytes);
  return result;
}

void trim_heap() {
  if (allocated_since_trim < kMargin) return;
  allocated_since_trim = 0;
  malloc_trim(0);
}

}  // namespace plait
