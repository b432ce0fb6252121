// What the host has asked of the device so far. Tests read it through cuda_emulator_counters().
#pragma once

#include <cstdint>

namespace cuda_emulator {

struct Counters {
  /// Kernels, copies, calls of libraries and graphs that were put on a stream.
  int64_t commands;
  int64_t graph_launches;
  /// Synchronisations of a stream that had work left.
  int64_t waits;
  /// Of device and of pinned memory.
  int64_t allocations;
  int64_t bytes_allocated;
  int64_t bytes_to_device;
  int64_t bytes_to_host;
};

inline Counters counters;

}  // namespace cuda_emulator
