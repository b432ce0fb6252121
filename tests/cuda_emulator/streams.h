// Streams, events and graphs. Queued work runs as late as CUDA allows: when the host waits for it,
// or for other work that is ordered after it. So whatever relies on luck finds it undone.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>

namespace cuda_emulator {

/// Runs with device memory in reach, any number of times if it is captured in a graph. It throws
/// a Failure of the runtime for a fault.
using Work = std::function<void()>;

void enqueue(cudaStream_t stream, Work work);
bool is_capturing(cudaStream_t stream);
void synchronize_stream(cudaStream_t stream);
void synchronize_device();
/// What waiting for the whole device does to the captures of all threads.
void spoil_captures();
/// For calls that allocate or wait. They fail, and spoil the capture, if one forbids them.
void require_no_capture(const char* call);

}  // namespace cuda_emulator
