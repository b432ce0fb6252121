#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <span>

#include "base/fork.h"
#include "plait/attributes.h"

namespace plait::cpu {

/// One Session's packed weights. They are carved from slabs, so that middling ones get huge pages
/// too. No two Sessions share a slab, since the smaller would keep the other's memory alive.
class WeightPool {
 public:
  /// While it lives, allocate_weight on this thread takes from the pool.
  class Use {
   public:
    explicit Use(WeightPool& pool);
    ~Use();
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;

   private:
    WeightPool* previous_;
  };

  using Maker = std::function<std::shared_ptr<void>()>;

  std::shared_ptr<void> take(size_t bytes);
  /// See shared_weight.
  std::shared_ptr<void> share(std::span<const Tensor> sources, Ints key, const Maker& make);

 private:
  struct Made {
    /// While these live, no other tensors can have the sources' addresses.
    std::vector<std::weak_ptr<const void>> owners;
    std::weak_ptr<void> weight;
  };

  std::map<Ints, Made> made_;
  Mutex mutex_;
  std::weak_ptr<void> slab_;
  size_t used_of_slab_ = 0, total_ = 0;
};

std::shared_ptr<void> allocate_weight(size_t bytes);
/// What `make` gives, unless the pool still has what was made of these very constants, with this
/// key. So tied weights, and those of an If's two branches, are held once.
std::shared_ptr<void> shared_weight(std::span<const Tensor> sources, const Ints& key,
                                    const WeightPool::Maker& make);

}  // namespace plait::cpu
