#include "streams.h"

#include <deque>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "counters.h"
#include "handles.h"
#include "memory.h"

namespace cuda_emulator {
namespace {

using Graph = std::vector<Work>;

struct Capture {
  cudaStreamCaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  Graph graph;
  bool spoiled = false;
};

struct Stream {
  /// Whether it takes turns with the legacy stream.
  bool blocking = true;
  std::deque<Work> queue;
  /// How much work has left the queue.
  uint64_t started = 0;
  std::optional<Capture> capture;
};

/// The point after all the work that a stream had been given at some time.
struct Mark {
  std::shared_ptr<Stream> stream;
  uint64_t position = 0;

  bool is_reached() const { return !stream || stream->started >= position; }
};

constexpr cudaError_t kBadHandle = cudaErrorInvalidResourceHandle;
Handles<cudaStream_t, Stream, kBadHandle> streams;
Handles<cudaEvent_t, Mark, kBadHandle> events;
Handles<cudaGraph_t, Graph, cudaErrorInvalidValue> graphs;
Handles<cudaGraphExec_t, Graph, cudaErrorInvalidValue> executables;

int captures_to_spoil = 0;

// The streams that have work or are capturing, destroyed ones too.
auto& busy_streams = *new std::vector<std::shared_ptr<Stream>>;

void note_busy(const std::shared_ptr<Stream>& stream) {
  std::erase_if(busy_streams, [&](const auto& other) {
    return other == stream || (other->queue.empty() && !other->capture);
  });
  busy_streams.push_back(stream);
}

const std::shared_ptr<Stream>& stream_of(cudaStream_t handle) {
  static const cudaStream_t legacy = streams.add();
  if (!handle || handle == cudaStreamLegacy) return streams.share(legacy);
  if (handle != cudaStreamPerThread) return streams.share(handle);
  thread_local const cudaStream_t per_thread = streams.add();
  return streams.share(per_thread);
}

Mark end_of(const std::shared_ptr<Stream>& stream) {
  return {stream, stream->started + stream->queue.size()};
}

void run_until(const Mark& mark) {
  if (mark.is_reached()) return;
  counters.waits += !DeviceAccess::is_open();
  const DeviceAccess access;
  while (!mark.is_reached()) {
    const Work work = std::move(mark.stream->queue.front());
    mark.stream->queue.pop_front();
    ++mark.stream->started;
    try {
      throw_if_faulted();
      work();
    } catch (const Failure& fault) {
      record_fault(fault);
    }
  }
}

// The legacy stream waits for the blocking streams, and they for it.
void add_implicit_waits(const std::shared_ptr<Stream>& stream) {
  const auto& legacy = stream_of(cudaStreamLegacy);
  for (const auto& other : busy_streams) {
    if (other == stream || !other->blocking || !stream->blocking) continue;
    if (stream != legacy && other != legacy) continue;
    if (other->capture) other->capture->spoiled = true;
    require(!other->capture, cudaErrorStreamCaptureImplicit,
            "the legacy stream was used while a blocking stream is being captured");
    stream->queue.push_back([mark = end_of(other)] { run_until(mark); });
  }
}

void require_not_captured(Stream& stream, const char* call) {
  if (stream.capture) stream.capture->spoiled = true;
  require(!stream.capture, cudaErrorStreamCaptureUnsupported,
          "{} was called on a stream that is being captured", call);
}

}  // namespace

void enqueue(cudaStream_t handle, Work work) {
  throw_if_faulted();
  const auto& stream = stream_of(handle);
  if (stream->capture) {
    require(!stream->capture->spoiled, cudaErrorStreamCaptureInvalidated,
            "an earlier error spoiled the capture");
    stream->capture->graph.push_back(std::move(work));
    return;
  }
  ++counters.commands;
  add_implicit_waits(stream);
  stream->queue.push_back(std::move(work));
  note_busy(stream);
}

bool is_capturing(cudaStream_t stream) {
  return stream_of(stream)->capture.has_value();
}

void synchronize_stream(cudaStream_t handle) {
  const auto& stream = stream_of(handle);
  require_not_captured(*stream, "cudaStreamSynchronize");
  require_no_capture("cudaStreamSynchronize");
  if (stream == stream_of(cudaStreamLegacy)) add_implicit_waits(stream);
  run_until(end_of(stream));
  throw_if_faulted();
}

void synchronize_device() {
  // The newest first, which is the worst order for a missing wait between streams.
  const std::vector newest_first(busy_streams.rbegin(), busy_streams.rend());
  for (const auto& stream : newest_first) run_until(end_of(stream));
  throw_if_faulted();
}

void spoil_captures() {
  for (const auto& stream : busy_streams) {
    if (stream->capture) stream->capture->spoiled = true;
  }
}

void require_no_capture(const char* call) {
  for (const auto& stream : busy_streams) {
    std::optional<Capture>& capture = stream->capture;
    if (!capture || capture->mode == cudaStreamCaptureModeRelaxed) continue;
    const bool forbidden = capture->mode == cudaStreamCaptureModeGlobal ||
                           capture->thread == std::this_thread::get_id();
    capture->spoiled |= forbidden;
    require(!forbidden, cudaErrorStreamCaptureUnsupported, "{} was called during a capture", call);
  }
}

}  // namespace cuda_emulator

using namespace cuda_emulator;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return runtime_call([&] { *stream = streams.add({.blocking = flags != cudaStreamNonBlocking}); });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return runtime_call([&] { streams.remove(stream); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return runtime_call([&] { synchronize_stream(stream); });
}

cudaError_t cudaDeviceSynchronize() {
  return runtime_call([] {
    for (const auto& stream : busy_streams) require_not_captured(*stream, "cudaDeviceSynchronize");
    synchronize_device();
  });
}

// Events. Captures that span several streams are not emulated.

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return runtime_call([&] { *event = events.add(); });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return runtime_call([&] { events.remove(event); });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return runtime_call([&] {
    require_not_captured(*stream_of(stream), "cudaEventRecord");
    enqueue(stream, [] {});
    events[event] = end_of(stream_of(stream));
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  return runtime_call([&] {
    require_not_captured(*stream_of(stream), "cudaStreamWaitEvent");
    enqueue(stream, [mark = events[event]] { run_until(mark); });
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return runtime_call([&] {
    require_no_capture("cudaEventSynchronize");
    run_until(events[event]);
    throw_if_faulted();
  });
}

// Graphs

// For tests: as if another thread waited for the device during each of the next captures.
extern "C" void cuda_emulator_spoil_next_captures(int count) {
  const auto lock = lock_device();
  captures_to_spoil = count;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  return runtime_call([&] {
    const auto& stream = stream_of(handle);
    require(stream != stream_of(cudaStreamLegacy), cudaErrorStreamCaptureUnsupported,
            "the legacy stream cannot be captured");
    require(!stream->capture, cudaErrorIllegalState, "the stream is being captured already");
    stream->capture = Capture{.mode = mode, .spoiled = captures_to_spoil > 0};
    captures_to_spoil -= stream->capture->spoiled;
    note_busy(stream);
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  return runtime_call([&] {
    *graph = nullptr;
    Stream& stream = *stream_of(handle);
    require(stream.capture.has_value(), cudaErrorIllegalState, "the stream is not being captured");
    Capture capture = *std::exchange(stream.capture, std::nullopt);
    require(capture.mode == cudaStreamCaptureModeRelaxed ||
                capture.thread == std::this_thread::get_id(),
            cudaErrorStreamCaptureWrongThread, "another thread began the capture");
    require(!capture.spoiled, cudaErrorStreamCaptureInvalidated,
            "an earlier error spoiled the capture");
    *graph = graphs.add(std::move(capture.graph));
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long) {
  return runtime_call([&] { *executable = executables.add(graphs[graph]); });
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return runtime_call([&] {
    require_not_captured(*stream_of(stream), "cudaGraphLaunch");
    ++counters.graph_launches;
    enqueue(stream, [graph = executables.share(executable)] {
      for (const Work& work : *graph) work();
    });
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return runtime_call([&] { graphs.remove(graph); });
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return runtime_call([&] { executables.remove(executable); });
}
