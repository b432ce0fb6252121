// The memory of the caches that a Session carries.
#pragma once

#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "plait/tensor.h"

namespace plait {

/// A cache is stored with its growing axis first, at the start of a buffer with room to spare.
class CacheBuffers {
 public:
  /// While it lives, kernels on this thread write to these buffers. Unless it is committed, it
  /// puts back what they overwrote.
  class Transaction {
   public:
    explicit Transaction(CacheBuffers& buffers);
    ~Transaction();
    Transaction(const Transaction&) = delete;
    Transaction& operator=(const Transaction&) = delete;

    void commit() { buffers_.overwritten_.clear(); }

   private:
    CacheBuffers &buffers_, *previous_;
  };
  /// Null outside a transaction.
  static CacheBuffers* current();

  /// Uninitialised.
  Tensor make(DType dtype, Shape shape);
  /// The cache with more steps, which are zeros. It shares the cache's buffer if that has room.
  Tensor lengthened(const Tensor& cache, int64_t length);
  /// Call it before these steps of a cache change.
  void preserve(const Tensor& cache, int64_t begin, int64_t end);
  /// Moves a cache that has little room left. Between runs this lets go of each old buffer at once,
  /// whereas a run has to keep them all until it succeeds.
  void make_room(Tensor& cache);
  void keep_only(std::span<const Tensor> caches);

 private:
  struct Buffer {
    std::shared_ptr<void> memory;
    /// A cache of more than `comfortable` bytes is moved before the next run.
    size_t capacity, comfortable;
  };

  std::unordered_map<const void*, Buffer> buffers_;
  std::vector<std::pair<std::byte*, std::vector<std::byte>>> overwritten_;
};

}  // namespace plait
