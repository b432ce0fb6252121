#pragma once

#include <cstdint>
#include <string>

namespace plait {

/// In bytes, swap included.
struct SystemMemory {
  uint64_t total = UINT64_MAX;
  /// Caches of files count as available.
  uint64_t available = UINT64_MAX;
};

/// What the machine and the process's control groups allow; unlimited where Linux does not tell.
/// /proc and /sys are looked for under `root`.
SystemMemory system_memory(const std::string& root = "");
/// How many cores' time the control groups allow, rounded up; INT_MAX if they set no quota.
int cpu_quota(const std::string& root = "");

}  // namespace plait
