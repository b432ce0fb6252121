#pragma once

#include <cudnn.h>

#include "handles.h"

namespace cuda_emulator {

template <class Body>
cudnnStatus_t cudnn_call(const Body& body) {
  return library_call(CUDNN_STATUS_EXECUTION_FAILED, body);
}

cudaStream_t stream_of(cudnnHandle_t handle);

}  // namespace cuda_emulator
