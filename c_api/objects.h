// What the API's opaque pointers point to, where more than one file needs to know.
#pragma once

#include <atomic>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "c_api/entry.h"
#include "plait/metadata.h"
#include "plait/session.h"

struct OrtEnv {
  /// For the sessions that have no threads of their own.
  int threads = 0;
};

/// It only describes memory: every tensor lies on the host.
struct OrtMemoryInfo {
  std::string name = "Cpu";
  OrtAllocatorType allocator_type = OrtDeviceAllocator;
  int id = 0;
  OrtMemType memory_type = OrtMemTypeDefault;
  OrtMemoryInfoDeviceType device = OrtMemoryInfoDeviceType_CPU;

  bool operator==(const OrtMemoryInfo&) const = default;
};

struct OrtValue {
  plait::Tensor tensor;
};

struct OrtSessionOptions {
  plait::SessionOptions session;
  bool has_provider = false;
  bool has_own_threads = true;
  std::string optimized_model_path;
  std::map<std::string, std::string> config;
  /// By the name that the model gives a size.
  std::map<std::string, int64_t> sizes;
};

struct OrtRunOptions {
  std::atomic<bool> terminate = false;
  int log_severity = -1;
  int log_verbosity = 0;
  std::string tag;
  std::map<std::string, std::string> config;
};

struct OrtSession {
  plait::Session session;
  plait::ModelMetadata metadata;
  /// As the client sees them. The initializers are the inputs that have a default.
  std::vector<plait::Port> inputs;
  std::vector<plait::Port> initializers;
  std::vector<plait::Port> outputs;
  /// Among the session's inputs, and its outputs.
  std::map<std::string, size_t, std::less<>> input_positions;
  std::map<std::string, size_t, std::less<>> output_positions;

  size_t input_position(std::string_view name) const;
  size_t output_position(std::string_view name) const;
};

namespace plait::c_api {

/// An output that a client asks for. If `tensor` is not empty, the result is written into it.
struct Fetch {
  size_t position;
  Tensor tensor;
};

/// `feeds` has a place for each of the session's inputs.
void run(const OrtSession& session, const OrtRunOptions* options, std::span<Tensor> feeds,
         std::span<Fetch> fetches);

/// Why a session cannot run on CUDA; empty if it can.
const std::string& why_no_cuda();

const OrtMemoryInfo& host_memory();
void require_host(const OrtMemoryInfo& memory);
/// Whether the allocator is plait's own, and not the client's.
bool is_own(const OrtAllocator& allocator);
void* allocate(OrtAllocator& allocator, size_t bytes);
/// A null-terminated copy, which the client frees with the allocator.
char* allocated_text(OrtAllocator& allocator, std::string_view text);

/// An array that is the client's to free, or null if it is empty.
template <class T>
T* allocated_array(OrtAllocator& allocator, size_t count) {
  return count == 0 ? nullptr : static_cast<T*>(allocate(allocator, count * sizeof(T)));
}

OrtTypeInfo* new_type_info(const Type& type);
ONNXTensorElementDataType element_type(DType dtype);
DType dtype_of_element(ONNXTensorElementDataType type);
/// Refuses a value that is not a tensor.
const Tensor& tensor_of(const OrtValue& value);

}  // namespace plait::c_api
