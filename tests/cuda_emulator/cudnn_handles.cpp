#include "cudnn_handles.h"

#include "streams.h"

namespace cuda_emulator {
namespace {

Handles<cudnnHandle_t, cudaStream_t, CUDNN_STATUS_BAD_PARAM> handles;

}  // namespace

cudaStream_t stream_of(cudnnHandle_t handle) {
  return handles[handle];
}

}  // namespace cuda_emulator

using namespace cuda_emulator;

const char* cudnnGetErrorString(cudnnStatus_t status) {
  return reason_for(status);
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return cudnn_call([&] {
    require_no_capture("cudnnCreate");
    *handle = handles.add();
  });
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return cudnn_call([&] {
    require_no_capture("cudnnDestroy");
    handles.remove(handle);
    spoil_captures();
    synchronize_device();
  });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return cudnn_call([&] { handles[handle] = stream; });
}
