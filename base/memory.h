// Keeping count of memory, so that running out of it is an error. Linux grants more than it has,
// and kills the process that then uses it.
#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <stdexcept>
#include <unordered_map>

#include "base/fork.h"
#include "plait/tensor.h"

namespace plait {

/// What one Session holds, against its limit. Any threads may use it.
class MemoryBudget : public std::enable_shared_from_this<MemoryBudget> {
 public:
  explicit MemoryBudget(size_t limit) : limit_(limit) {}

  /// While it lives, this thread's tensors are charged to the budget, unless that is null.
  class Use {
   public:
    explicit Use(MemoryBudget* budget);
    ~Use();
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;

   private:
    MemoryBudget* previous_;
  };
  /// Null if there is no limit.
  static MemoryBudget* current();

  /// Throws if that many more bytes would pass the limit.
  void require_room(size_t bytes) const;
  /// Counts a block once, however often it is charged. Throws if that passes the limit.
  void charge(const void* block, size_t bytes);
  void refund(const void* block);
  /// For a value that leaves the Session.
  void refund(const Tensor& value);

 private:
  const size_t limit_;
  std::atomic<size_t> used_ = 0;
  Mutex mutex_;
  std::unordered_map<const void*, size_t> blocks_;
};

/// Throws unless both the current budget and the machine have that many more bytes.
void require_room(size_t bytes);
/// The same block, which counts as taken until it is freed.
std::shared_ptr<void> counted(std::shared_ptr<void> block, size_t bytes);
/// Hands the heap's free pages back to the system, if there may be many.
void trim_heap();

/// Calls `action`, and turns the standard library's two ways of running out of memory into Errors.
template <class Action>
auto with_memory_errors(const Action& action) {
  try {
    return action();
  } catch (const std::bad_alloc&) {
    throw Error("out of memory");
  } catch (const std::length_error&) {
    throw Error("out of memory");
  }
}

}  // namespace plait
