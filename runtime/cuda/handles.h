// Destroying a handle of cuBLAS or cuDNN waits for the whole device, which would spoil another
// thread's capture. So none is destroyed: a queue borrows one, and a later queue gets it again.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

namespace plait::cuda {

/// An idle Handle, or else a new one. The borrower gives it its own stream.
template <class Handle>
std::shared_ptr<Handle> borrow_handle() {
  struct Pool {
    std::mutex mutex;
    std::vector<Handle*> idle;
  };
  static Pool& pool = *new Pool;
  Handle* handle = nullptr;
  if (const std::lock_guard lock(pool.mutex); !pool.idle.empty()) {
    handle = pool.idle.back();
    pool.idle.pop_back();
  }
  return {handle ? handle : new Handle, [](Handle* returned) {
            const std::lock_guard lock(pool.mutex);
            pool.idle.push_back(returned);
          }};
}

}  // namespace plait::cuda
