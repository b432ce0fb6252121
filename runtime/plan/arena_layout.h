#pragma once

#include <cstddef>
#include <span>

namespace plait {

/// A buffer that is needed from one step to another, both included.
struct ArenaRequest {
  size_t bytes;
  int first, last;
  size_t* offset;
};

/// Sets offsets so that buffers which are needed together do not overlap, and returns the arena's
/// size. The requests come in the order of their first steps.
size_t lay_out_arena(std::span<const ArenaRequest> requests);

}  // namespace plait
