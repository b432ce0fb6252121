#pragma once

#include <memory>

#include "ir/op.h"
#include "runtime/backend/backend.h"

namespace plait {

/// The kernel of a composite that could not be decomposed ahead of time, because a rank or a small
/// input such as `axes` arrives only with the run. It compiles the decomposition for what comes,
/// and keeps the last few. It makes its own outputs.
Kernel late_decomposition(const NodeRef& node, std::shared_ptr<const Backend> backend);

}  // namespace plait
