#pragma once

#include <cstdint>
#include <memory>

#include "ir/storage.h"

namespace plait::cpu {

/// Working memory for one use on one thread: declare it thread_local. It only grows, so it is for
/// pieces the size of a cache; whole tensors go in the run's scratch memory.
class ThreadMemory {
 public:
  std::byte* bytes(int64_t count) {
    if (count > capacity_ || !memory_) {
      memory_ = allocate(count);
      capacity_ = count;
    }
    return static_cast<std::byte*>(memory_.get());
  }
  float* floats(int64_t count) { return reinterpret_cast<float*>(bytes(count * sizeof(float))); }

 private:
  std::shared_ptr<void> memory_;
  int64_t capacity_ = 0;
};

}  // namespace plait::cpu
