// Descriptions of memory, and allocators.
#include <algorithm>
#include <cstdlib>

#include "c_api/objects.h"

namespace plait::c_api {
namespace {

void* take(OrtAllocator*, size_t bytes) {
  void* memory = nullptr;
  return posix_memalign(&memory, 64, std::max<size_t>(bytes, 1)) == 0 ? memory : nullptr;
}

// It has no state, so it is also what CreateAllocator gives, and is never released.
OrtAllocator host_allocator{.version = ORT_API_VERSION,
                            .Alloc = take,
                            .Free = [](OrtAllocator*, void* memory) { std::free(memory); },
                            .Info = [](const OrtAllocator*) { return &host_memory(); },
                            .Reserve = take};

void define_memory_info(OrtApi& api) {
  PLAIT_ENTRY(CreateCpuMemoryInfo) = [](OrtAllocatorType type, OrtMemType memory_type,
                                        OrtMemoryInfo*& out) {
    out = new OrtMemoryInfo{.allocator_type = type, .memory_type = memory_type};
  };
  PLAIT_ENTRY(CreateMemoryInfo) = [](std::string name, OrtAllocatorType type, int id,
                                     OrtMemType memory_type, OrtMemoryInfo*& out) {
    const bool is_host = name == "Cpu" || name.ends_with("Pinned");
    out = new OrtMemoryInfo{std::move(name), type, id, memory_type,
                            is_host ? OrtMemoryInfoDeviceType_CPU : OrtMemoryInfoDeviceType_GPU};
  };
  PLAIT_ENTRY(CreateMemoryInfo_V2) = [](std::string name, OrtMemoryInfoDeviceType device, uint32_t,
                                        int32_t id, OrtDeviceMemoryType, size_t,
                                        OrtAllocatorType type, OrtMemoryInfo*& out) {
    out = new OrtMemoryInfo{std::move(name), type, id, OrtMemTypeDefault, device};
  };
  PLAIT_ENTRY(CompareMemoryInfo) = [](const OrtMemoryInfo& a, const OrtMemoryInfo& b, int& out) {
    out = a == b ? 0 : -1;
  };
  PLAIT_ENTRY(MemoryInfoGetName) = [](const OrtMemoryInfo& info, const char*& out) {
    out = info.name.c_str();
  };
  PLAIT_ENTRY(MemoryInfoGetId) = [](const OrtMemoryInfo& info, int& out) { out = info.id; };
  PLAIT_ENTRY(MemoryInfoGetMemType) = [](const OrtMemoryInfo& info, OrtMemType& out) {
    out = info.memory_type;
  };
  PLAIT_ENTRY(MemoryInfoGetType) = [](const OrtMemoryInfo& info, OrtAllocatorType& out) {
    out = info.allocator_type;
  };
  PLAIT_ENTRY(MemoryInfoGetDeviceType) = [](const OrtMemoryInfo& info,
                                            OrtMemoryInfoDeviceType& out) { out = info.device; };
  deleting(api.ReleaseMemoryInfo);
}

}  // namespace

const OrtMemoryInfo& host_memory() {
  static const OrtMemoryInfo memory;
  return memory;
}

void require_host(const OrtMemoryInfo& memory) {
  if (memory.device == OrtMemoryInfoDeviceType_CPU) return;
  throw Failure(ORT_NOT_IMPLEMENTED,
                "plait's C API keeps values in the host's memory, not in '" + memory.name + "'");
}

bool is_own(const OrtAllocator& allocator) {
  return &allocator == &host_allocator;
}

void* allocate(OrtAllocator& allocator, size_t bytes) {
  void* memory = allocator.Alloc(&allocator, bytes);
  if (!memory && bytes > 0) throw std::bad_alloc();
  return memory;
}

char* allocated_text(OrtAllocator& allocator, std::string_view text) {
  char* copy = allocated_array<char>(allocator, text.size() + 1);
  *std::ranges::copy(text, copy).out = '\0';
  return copy;
}

void define_memory(OrtApi& api) {
  define_memory_info(api);
  PLAIT_ENTRY(GetAllocatorWithDefaultOptions) = [](OrtAllocator*& out) { out = &host_allocator; };
  PLAIT_ENTRY(CreateAllocator) = [](const OrtSession&, const OrtMemoryInfo& memory,
                                    OrtAllocator*& out) {
    require_host(memory);
    out = &host_allocator;
  };
  PLAIT_ENTRY(GetSharedAllocator) = [](OrtEnv&, const OrtMemoryInfo& memory, OrtAllocator*& out) {
    out = memory.device == OrtMemoryInfoDeviceType_CPU ? &host_allocator : nullptr;
  };
  PLAIT_ENTRY(AllocatorAlloc) = [](OrtAllocator& allocator, size_t bytes, void*& out) {
    out = allocate(allocator, bytes);
  };
  PLAIT_ENTRY(AllocatorFree) = [](OrtAllocator& allocator, void* memory) {
    allocator.Free(&allocator, memory);
  };
  PLAIT_ENTRY(AllocatorGetInfo) = [](const OrtAllocator& allocator, const OrtMemoryInfo*& out) {
    out = allocator.Info(&allocator);
  };
}

}  // namespace plait::c_api
