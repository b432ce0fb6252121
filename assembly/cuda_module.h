// The way into libplait_cuda.so, which is loaded when it is first needed.
#pragma once

#include "ir/device_memory.h"
#include "runtime/backend/backend.h"

namespace plait {

struct CudaModule {
  DeviceMemory& memory;
  std::shared_ptr<const Backend> (*make_backend)(const SessionOptions& options);
};

/// Throws an error that says why, if the module cannot be loaded.
CudaModule& cuda_module();

}  // namespace plait
