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
  /// While it lives, kernels on this thread write to these buffers.
  class Use {
   public:
    explicit Use(CacheBuffers& buffers);
    ~Use();
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;

   private:
    CacheBuffers* previous_;
  };
  /// Null outside a Use.
  static CacheBuffers* current();

  explicit CacheBuffers(bool on_device) : on_device_(on_device) {}

  /// Uninitialised.
  Tensor make(DType dtype, Shape shape);
  /// The cache with more steps, uninitialised. It shares the cache's buffer if that has room.
  Tensor lengthened(const Tensor& cache, int64_t length);
  /// Call it before these steps of a cache change.
  void preserve(const Tensor& cache, int64_t begin, int64_t end);
  /// One of these follows each run. The second puts back what was preserved.
  void commit() { overwritten_.clear(); }
  void roll_back();
  /// Moves a cache that has little room left. Between runs this lets go of each old buffer at once,
  /// whereas a run has to keep them all until it succeeds.
  void make_room(Tensor& cache);
  void keep_only(std::span<const Tensor> caches);
  bool is_on_device() const { return on_device_; }

 private:
  struct Buffer {
    std::shared_ptr<void> memory;
    /// A cache of more than `comfortable` bytes is moved before the next run.
    size_t capacity, comfortable;
  };

  Buffer buffer_for(size_t bytes) const;
  Tensor view_of(const Buffer& buffer, DType dtype, Shape shape) const;

  bool on_device_;
  std::unordered_map<const void*, Buffer> buffers_;
  /// Some steps of a cache, and a copy of what they were.
  std::vector<std::pair<Tensor, Tensor>> overwritten_;
};

/// A view of some steps of a stored cache.
Tensor steps_of(const Tensor& cache, int64_t begin, int64_t end);

}  // namespace plait
