#pragma once

#include "base/memory.h"
#include "plait/op/check.h"

namespace plait {

/// Calls `action`. If it fails, the error opens with the pattern, whose {} is the name.
template <class Action>
auto in_context(std::string_view pattern, std::string_view name, const Action& action) {
  try {
    return with_memory_errors(action);
  } catch (const Error& error) {
    fail("{}: {}", message(pattern, name), std::string(error.what()));
  }
}

}  // namespace plait
