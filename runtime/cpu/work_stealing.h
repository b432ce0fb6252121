#pragma once

#include "base/parallel.h"

namespace plait::cpu {

/// Calls body(part, piece) for each piece of each part. A part belongs to one thread, which keeps
/// its data in that core's cache from one kernel to the next. A thread that finishes its own takes
/// pieces of the others, so that one slow or shared core does not hold up the rest.
void share_pieces(int parts, int pieces, Callback<int, int> body);

}  // namespace plait::cpu
