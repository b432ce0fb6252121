#pragma once

#include "ir/device_memory.h"
#include "runtime/backend/rules.h"

namespace plait::cuda {

/// How float32 products are computed. With BFloat16, those that stay float32 may use TF32.
enum class Precision { Float32, Tf32, BFloat16 };

DeviceMemory& memory();
/// With `tf32`, float32 products may round their operands to 10 bits of mantissa.
Rules make_rules(Precision precision);
/// The rules must outlive it.
std::shared_ptr<const Backend> make_backend(const Rules& rules, const SessionOptions& options);

}  // namespace plait::cuda
