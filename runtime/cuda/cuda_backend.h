#pragma once

#include "ir/device_memory.h"
#include "runtime/backend/rules.h"

namespace plait::cuda {

DeviceMemory& memory();
/// With `tf32`, float32 products may round their operands to 10 bits of mantissa.
Rules make_rules(bool tf32);
/// The rules must outlive it.
std::shared_ptr<const Backend> make_backend(const Rules& rules, const SessionOptions& options);

}  // namespace plait::cuda
