#include "runtime/cpu/product/weight_pool.h"

#include <algorithm>
#include <utility>

#include "base/memory.h"
#include "ir/storage.h"

namespace plait::cpu {
namespace {

constexpr size_t kSlab = size_t{16} << 20, kSmallestInSlab = size_t{32} << 10;
// A slab's last huge page may be almost empty, so a pool has none until it holds a page's worth.
constexpr size_t kBeforeFirstSlab = size_t{2} << 20;

thread_local WeightPool* current_pool = nullptr;

}  // namespace

WeightPool::Use::Use(WeightPool& pool) : previous_(std::exchange(current_pool, &pool)) {}

WeightPool::Use::~Use() {
  current_pool = previous_;
}

std::shared_ptr<void> WeightPool::take(size_t bytes) {
  const std::lock_guard lock(mutex_);
  total_ += bytes;
  if (bytes < kSmallestInSlab || bytes > kSlab / 4 || total_ < kBeforeFirstSlab)
    return allocate(bytes);
  std::shared_ptr<void> slab = slab_.lock();
  if (!slab || used_of_slab_ + bytes > kSlab) {
    slab_ = slab = allocate(kSlab);
    used_of_slab_ = 0;
  }
  void* data = static_cast<std::byte*>(slab.get()) + used_of_slab_;
  used_of_slab_ += (bytes + 63) / 64 * 64;
  return {std::move(slab), data};
}

std::shared_ptr<void> WeightPool::share(std::span<const Tensor> sources, Ints key,
                                        const Maker& make) {
  Made made;
  for (const Tensor& source : sources) {
    key.insert(key.end(), {reinterpret_cast<intptr_t>(source.raw()), source.size(),
                           static_cast<int64_t>(source.dtype())});
    if (source.raw()) made.owners.push_back(TensorStorage::owner(source));
  }
  std::unique_lock lock(mutex_);
  const Made& earlier = made_[key];
  std::shared_ptr<void> weight = earlier.weight.lock();
  if (weight && std::ranges::none_of(earlier.owners, &std::weak_ptr<const void>::expired))
    return weight;
  lock.unlock();
  made.weight = weight = make();
  lock.lock();
  made_[key] = std::move(made);
  return weight;
}

std::shared_ptr<void> shared_weight(std::span<const Tensor> sources, const Ints& key,
                                    const WeightPool::Maker& make) {
  return current_pool && !sources.empty() ? current_pool->share(sources, key, make) : make();
}

std::shared_ptr<void> allocate_weight(size_t bytes) {
  // A memory limit would count all of a slab.
  return current_pool && !MemoryBudget::current() ? current_pool->take(bytes) : allocate(bytes);
}

}  // namespace plait::cpu
