#pragma once

#include <cstddef>
#include <memory>

#include "base/fork.h"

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

  std::shared_ptr<void> take(size_t bytes);

 private:
  Mutex mutex_;
  std::weak_ptr<void> slab_;
  size_t used_of_slab_ = 0, total_ = 0;
};

std::shared_ptr<void> allocate_weight(size_t bytes);

}  // namespace plait::cpu
