// How a kernel's items are shared among threads.
#pragma once

#include "runtime/cuda/kernels/types.h"

namespace plait::cuda::kernels {

constexpr int kWarp = 32;
constexpr int kMaxThreads = 256;

struct Grid {
  unsigned blocks;
  unsigned threads;
};

/// A thread for each item; or with several lanes, a block of so many threads. Kernels loop over the
/// items, so the grid need not grow without bound.
constexpr Grid grid_for(Index items, int lanes = 1) {
  constexpr Index kMaxBlocks = 1 << 14;
  const Index threads = items < kMaxThreads ? (items / kWarp + 1) * kWarp : kMaxThreads;
  const Index blocks = lanes > 1 ? items : (items + threads - 1) / threads;
  return {unsigned(blocks < kMaxBlocks ? blocks : kMaxBlocks),
          unsigned(lanes > 1 ? lanes : threads)};
}

/// For map_items().
constexpr Grid grid_for_map(Index items) {
  return grid_for((items + kLoadsAtOnce - 1) / kLoadsAtOnce);
}

/// How many threads share a run of this many elements. Each waits for its loads one by one.
constexpr int lanes_for(Index length) {
  if (length < 2 * kWarp) return 1;
  return length <= 4 * kWarp ? kWarp : length <= 16 * kWarp ? kMaxThreads / 2 : kMaxThreads;
}

/// A tensor seen as [outer, size, inner]. A line runs along the middle axis.
struct Lines {
  Index outer;
  Index size;
  Index inner;

  PLAIT_HOST_DEVICE Index count() const { return outer * inner; }
  PLAIT_HOST_DEVICE Index at(Index line, Index i) const {
    return (line / inner * size + i) * inner + line % inner;
  }
  /// Neighbouring threads should read neighbouring elements, so many strided lines get one each.
  int lanes() const { return inner >= kWarp && count() >= 4096 ? 1 : lanes_for(size); }
};

}  // namespace plait::cuda::kernels
