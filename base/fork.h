// A child of fork() has only the thread that forked, so a lock that another held is held for good.
#pragma once

#include <atomic>
#include <mutex>

#include "plait/op/parallel.h"

namespace plait {

/// KMP_INIT_AT_FORK, which scikit-learn sets when it is imported, can tell LLVM's OpenMP not to
/// start afresh in the child of a fork. The child would then wait for its parent's threads, so it
/// must use none.
bool thread_pool_is_lost();

/// Finds out whether a fork has left a mutex locked. Every user of the mutex must ask it first.
class ForkWatch {
 public:
  template <class Lockable>
  bool is_usable(Lockable& mutex) {
    if (generation_.load(std::memory_order_acquire) == forks_) [[likely]]
      return true;
    return adopt(
        [&](bool& is_free) { is_free = std::unique_lock(mutex, std::try_to_lock).owns_lock(); });
  }

  template <class Lockable>
  void require_usable(Lockable& mutex) {
    if (!is_usable(mutex)) refuse();
  }

 private:
  bool adopt(Callback<bool&> probe);
  [[noreturn]] static void refuse();

  /// How many forks lie between this process and the one that loaded plait.
  static int forks_;
  static const int handlers_;
  std::atomic<int> generation_ = forks_;
};

/// A mutex that throws where it would wait for a thread of the parent process.
class Mutex {
 public:
  bool is_usable() { return watch_.is_usable(mutex_); }
  void lock() {
    watch_.require_usable(mutex_);
    mutex_.lock();
  }
  void unlock() { mutex_.unlock(); }

 private:
  std::mutex mutex_;
  ForkWatch watch_;
};

}  // namespace plait
