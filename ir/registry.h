#pragma once

#include "ir/op.h"

namespace plait {

/// assembly/ provides this, and registry() calls it on first use.
void register_built_in_ops(OpTable& table);

}  // namespace plait
