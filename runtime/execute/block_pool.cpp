#include "runtime/execute/block_pool.h"

#include "base/memory.h"
#include "ir/storage.h"

namespace plait {
namespace {

constexpr size_t kSmallestPooled = size_t{32} << 10;
constexpr size_t kMaxIdleBytes = size_t{512} << 20;

}  // namespace

std::shared_ptr<void> BlockPool::take(size_t bytes) {
  // Under a limit, idle blocks would take the room of those that are needed.
  if (bytes < kSmallestPooled || MemoryBudget::current()) return allocate(bytes);
  std::shared_ptr<void> block;
  {
    const std::lock_guard lock(mutex_);
    const auto fit = idle_.lower_bound(bytes);
    if (fit != idle_.end() && fit->first / 2 <= bytes) {
      bytes = fit->first;
      block = std::move(idle_.extract(fit).mapped());
      idle_bytes_ -= bytes;
    } else if (fit != idle_.begin()) {
      // The new block takes the place of a smaller one, so growing shapes do not pile blocks up.
      idle_bytes_ -= idle_.extract(std::prev(fit)).key();
    }
  }
  if (!block) {
    bytes += bytes / 16;  // room for a tensor that grows a little with each run
    block = allocate(bytes);
  }
  void* data = block.get();
  return {data, [pool = weak_from_this(), bytes, block = std::move(block)](void*) mutable {
            if (const auto alive = pool.lock()) alive->give_back(bytes, std::move(block));
          }};
}

void BlockPool::give_back(size_t bytes, std::shared_ptr<void> block) {
  if (!mutex_.is_usable()) return;
  const std::lock_guard lock(mutex_);
  if (idle_bytes_ + bytes > kMaxIdleBytes) return;
  idle_bytes_ += bytes;
  idle_.emplace(bytes, std::move(block));
}

}  // namespace plait
