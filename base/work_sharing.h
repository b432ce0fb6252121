// Parallel work of uneven size.
#pragma once

#include "plait/op/parallel.h"

namespace plait {

/// Calls body(part, piece) for each piece of each part. A part belongs to one thread, which keeps
/// its data in that core's cache from one kernel to the next. A thread that finishes its own takes
/// pieces of the others, so that one slow or shared core does not hold up the rest.
void share_pieces(int parts, int64_t pieces, Callback<int, int64_t> body);

/// Calls body(item) for each of [0, count), shared in that way. `cost` is as for parallel_for.
void share_items(int64_t count, int64_t cost, Callback<int64_t> body);

}  // namespace plait
