#include "access_checks.h"

#include <link.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "failure.h"
#include "fiber.h"
#include "grid.h"
#include "memory.h"

namespace cuda_emulator {
namespace {

/// Atomic and volatile accesses are meant to meet those of other threads.
enum class Kind { Read, Write, Concurrent };

struct Access {
  Kind kind;
  uintptr_t address;
  size_t bytes, alignment;
  const void* instruction;
};

/// The last accesses to an address.
struct History {
  uintptr_t address;
  Moment write, read;
  /// An earlier read that nothing orders before `read`.
  Moment other_read;
};

/// The file that a kernel was loaded from. A __shared__ variable is compiled as a static one, and
/// nvcc lets a kernel name no other variable of the host. So what is writable here is shared
/// memory.
struct Image {
  /// From the first segment to the end of what is read-only once loaded.
  Allocation constants;
  Allocation shared;
  /// One for each byte of `shared`.
  History* histories = nullptr;
};

auto& images = *new std::vector<Image>;
Image image;
// The allocations that this launch has touched.
auto& touched = *new std::vector<Allocation>;

// Addresses in global memory compete for these. So a race may be missed, but is never made up.
constexpr size_t kGlobalHistories = 1 << 14;
History global_histories[kGlobalHistories];

// How much shared memory the block that began in that phase has written.
uint32_t counted_block = 0;
size_t shared_bytes_in_use = 0;

int find_image(dl_phdr_info* info, size_t, void* function) {
  uintptr_t begin = UINTPTR_MAX, constants_end = 0, end = 0;
  for (int i = 0; i < info->dlpi_phnum; ++i) {
    const auto& segment = info->dlpi_phdr[i];
    if (segment.p_type != PT_LOAD && segment.p_type != PT_GNU_RELRO) continue;
    const uintptr_t first = info->dlpi_addr + segment.p_vaddr, last = first + segment.p_memsz;
    begin = std::min(begin, first);
    end = std::max(end, last);
    if (!(segment.p_flags & PF_W)) constants_end = std::max(constants_end, last);
  }
  if (uintptr_t(function) < begin || uintptr_t(function) >= end) return 0;
  images.push_back({{.begin = begin, .bytes = constants_end - begin},
                    {.begin = constants_end, .bytes = end - constants_end},
                    static_cast<History*>(std::calloc(end - constants_end, sizeof(History)))});
  return 1;
}

const char* name_of(Kind kind) {
  if (kind == Kind::Concurrent) return "an access";
  return kind == Kind::Read ? "a read" : "a write";
}

[[noreturn, gnu::cold]] void reject(const Access& access, cudaError_t status,
                                    const std::string& why) {
  abort_launch(status, text("{} of {} bytes {}", name_of(access.kind), access.bytes, why),
               access.instruction);
}

// Whether no barrier lies between then and now. Nothing orders the blocks of a launch, so in
// global memory `since` is the launch's first phase. In shared memory it is the block's.
bool is_concurrent(Moment then, uint32_t since) {
  const Moment now = progress.now;
  if (then.phase < since) return false;
  if (then.phase < progress.block_began) return true;
  if (then.phase < now.phase || then.thread == now.thread) return false;
  return then.thread / kWarpSize != now.thread / kWarpSize || then.warp_phase == now.warp_phase;
}

[[noreturn, gnu::cold]] void reject_race(const Access& access, Moment then, const char* space) {
  const std::string other = then.phase < progress.block_began
                                ? "another block"
                                : text("thread {}, with no barrier between them", then.thread);
  reject(access, cudaErrorLaunchFailure,
         text("of {} memory races with a {} by {}", space,
              access.kind == Kind::Read ? "write" : "read", other));
}

// Two writes may meet, as in a scatter with equal indices. The shuffled order picks the winner.
[[gnu::always_inline]] inline void record(const Access& access, History& history, uint32_t since,
                                          const char* space) {
  if (access.kind == Kind::Read) {
    if (is_concurrent(history.write, since)) reject_race(access, history.write, space);
    if (is_concurrent(history.read, since)) history.other_read = history.read;
    history.read = progress.now;
  } else {
    if (is_concurrent(history.read, since)) reject_race(access, history.read, space);
    if (is_concurrent(history.other_read, since)) reject_race(access, history.other_read, space);
    history.write = progress.now;
  }
}

void check_shared(const Access& access) {
  History* histories = image.histories + (access.address - image.shared.begin);
  const uint32_t block = progress.block_began;
  if (access.kind == Kind::Concurrent) return;
  if (access.kind == Kind::Read) {
    if (histories->write.phase < block) {
      reject(access, cudaErrorLaunchFailure,
             "of shared memory that the block has not written: a barrier may be missing");
    }
    return record(access, *histories, block, "shared");
  }
  if (counted_block != block) shared_bytes_in_use = 0;
  counted_block = block;
  for (size_t i = 0; i < access.bytes; ++i) {
    shared_bytes_in_use += histories[i].write.phase < block;
    record(access, histories[i], block, "shared");
  }
  if (shared_bytes_in_use > kMaxSharedBytes) {
    reject(access, cudaErrorLaunchOutOfResources,
           text("takes the block over its {} bytes of shared memory", kMaxSharedBytes));
  }
}

void check_global(const Access& access) {
  if (access.kind == Kind::Concurrent) return;
  const size_t slot =
      access.address / 4 + (access.address >> 16) * 1021 + access.address % 4 * 4099;
  History& history = global_histories[slot % kGlobalHistories];
  if (history.address != access.address) history = {access.address};
  record(access, history, progress.launch_began, "global");
}

void check_outside_stack(const Access& access) {
  if (access.address & (access.alignment - 1)) {
    reject(access, cudaErrorMisalignedAddress, "is misaligned");
  }
  for (const Allocation& allocation : touched) {
    if (allocation.holds(access.address, access.bytes)) return check_global(access);
  }
  if (image.shared.holds(access.address, access.bytes)) return check_shared(access);
  if (access.kind == Kind::Read && image.constants.holds(access.address, access.bytes)) return;
  const auto* pointer = reinterpret_cast<const void*>(access.address);
  if (!touched.emplace_back(allocation_at(pointer)).holds(access.address, access.bytes)) {
    reject(access, cudaErrorIllegalAddress, "is out of bounds, at " + describe_address(pointer));
  }
  check_global(access);
}

bool is_on_thread_stack(const void* pointer) {
  return uintptr_t(pointer) - progress.stack.load(std::memory_order_relaxed) < Fiber::kStackBytes;
}

// The host code of a .cu file comes here too, but on another stack.
[[gnu::always_inline]] inline bool is_in_kernel() {
  return is_on_thread_stack(__builtin_frame_address(0));
}

[[gnu::always_inline]] inline void check(Kind kind, const void* pointer, size_t bytes,
                                         size_t alignment) {
  if (is_on_thread_stack(pointer) || !is_in_kernel()) return;
  check_outside_stack({kind, uintptr_t(pointer), bytes, alignment, __builtin_return_address(0)});
}

}  // namespace

void begin_access_checks(const Kernel& kernel) {
  touched.clear();
  const auto has_kernel = [&](const Image& candidate) {
    return candidate.constants.holds(uintptr_t(kernel.function), 1);
  };
  if (std::ranges::none_of(images, has_kernel)) dl_iterate_phdr(find_image, kernel.function);
  image = *std::ranges::find_if(images, has_kernel);
}

void check_atomic(const void* address, size_t bytes) {
  check(Kind::Concurrent, address, bytes, bytes);
}

// GCC calls the sized functions only for what it takes to be aligned, to at most 8 bytes.
#define SIZED_CHECKS(bytes, alignment)                  \
  void __tsan_read##bytes(void* pointer) {              \
    check(Kind::Read, pointer, bytes, alignment);       \
  }                                                     \
  void __tsan_write##bytes(void* pointer) {             \
    check(Kind::Write, pointer, bytes, alignment);      \
  }                                                     \
  void __tsan_volatile_read##bytes(void* pointer) {     \
    check(Kind::Concurrent, pointer, bytes, alignment); \
  }                                                     \
  void __tsan_volatile_write##bytes(void* pointer) {    \
    check(Kind::Concurrent, pointer, bytes, alignment); \
  }

extern "C" {

SIZED_CHECKS(1, 1)
SIZED_CHECKS(2, 2)
SIZED_CHECKS(4, 4)
SIZED_CHECKS(8, 8)
SIZED_CHECKS(16, 8)

void __tsan_read_range(void* pointer, size_t bytes) {
  check(Kind::Read, pointer, bytes, 1);
}

void __tsan_write_range(void* pointer, size_t bytes) {
  check(Kind::Write, pointer, bytes, 1);
}

void __tsan_init() {}
void __tsan_vptr_update(void*, void*) {}

// From -fsanitize=bounds-strict, for arrays in shared memory, on the stack and in arguments.
void __ubsan_handle_out_of_bounds_abort(void*, intptr_t index) {
  const std::string what = text("the index {} is out of the bounds of its array", index);
  if (is_in_kernel()) abort_launch(cudaErrorIllegalAddress, what, __builtin_return_address(0));
  fmt::print(stderr, "CUDA emulator: in host code, {}\n", what);
  std::abort();
}
}

}  // namespace cuda_emulator
