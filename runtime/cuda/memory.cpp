#include "runtime/cuda/memory.h"

#include <algorithm>
#include <bit>

#include "plait/op/check.h"
#include "runtime/cuda/status.h"

namespace plait::cuda {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kLargeBlock = size_t{1} << 20;
constexpr size_t kSmallestChunk = size_t{64} << 10;
constexpr size_t kRoomyChunk = size_t{4} << 20;

size_t aligned(size_t bytes) {
  return (std::max<size_t>(bytes, 1) + kAlignment - 1) / kAlignment * kAlignment;
}

}  // namespace

std::shared_ptr<void> allocate_device(size_t bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, std::max<size_t>(bytes, 1));
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    fail("out of memory on the CUDA device: {} bytes were needed", bytes);
  }
  check(status, "cudaMalloc");
  return {memory, [](void* block) { check_release(cudaFree(block), "cudaFree"); }};
}

std::shared_ptr<void> allocate_pinned(size_t bytes) {
  void* memory = nullptr;
  check(cudaMallocHost(&memory, bytes), "cudaMallocHost");
  return {memory, [](void* block) { check_release(cudaFreeHost(block), "cudaFreeHost"); }};
}

std::shared_ptr<void> DevicePool::take(size_t bytes) {
  Block block = take_block(aligned(bytes));
  void* data = block.second.get();
  return {data, [pool = weak_from_this(), block = std::move(block)](void*) mutable {
            const std::shared_ptr<DevicePool> alive = pool.lock();
            if (!alive) return;
            const std::lock_guard lock(alive->mutex_);
            alive->idle_.insert(std::move(block));
          }};
}

DevicePool::Block DevicePool::take_block(size_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto fit = idle_.lower_bound({bytes, nullptr});
  if (fit != idle_.end() && fit->first / 2 <= bytes) return std::move(idle_.extract(fit).value());
  // A tensor that grows with each run gets room for that, and gives up the block that it outgrew.
  const bool is_large = bytes >= kLargeBlock;
  if (is_large && fit != idle_.begin() && std::prev(fit)->first > bytes / 2)
    idle_.erase(std::prev(fit));
  const size_t roomy = is_large ? bytes + bytes / 16 : std::bit_ceil(bytes);
  try {
    return {roomy, allocate_device(roomy)};
  } catch (const Error&) {
    idle_.clear();
    return {bytes, allocate_device(bytes)};
  }
}

void* Chunks::take(size_t bytes) {
  bytes = aligned(bytes);
  const auto has_room = [&](const Chunk& chunk) { return bytes <= chunk.size - chunk.taken; };
  auto chunk = std::ranges::find_if(chunks_, has_room);
  if (chunk == chunks_.end()) {
    // Chunks double, so that a growing request needs few. But a small request that finds a huge
    // chunk full must not ask for twice that.
    const size_t doubled = chunks_.empty() ? kSmallestChunk : 2 * chunks_.back().size;
    const size_t size = std::clamp(doubled, bytes, std::max(2 * bytes, kRoomyChunk));
    chunk = chunks_.insert(chunk, {allocate_(size), size, 0});
  }
  void* piece = static_cast<std::byte*>(chunk->memory.get()) + chunk->taken;
  chunk->taken += bytes;
  return piece;
}

void Chunks::reset() {
  for (Chunk& chunk : chunks_) chunk.taken = 0;
}

size_t Chunks::taken() const {
  size_t total = 0;
  for (const Chunk& chunk : chunks_) total += chunk.taken;
  return total;
}

}  // namespace plait::cuda
