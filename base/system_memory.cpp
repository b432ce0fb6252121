#include "base/system_memory.h"

#include <algorithm>
#include <climits>
#include <fstream>
#include <map>
#include <optional>
#include <set>
#include <sstream>

#include "plait/op/check.h"

namespace plait {
namespace {

// The two versions of control groups differ only in their names for things.
struct MemoryFiles {
  const char *limit, *usage, *active_cache, *inactive_cache;
};
constexpr MemoryFiles kMemoryFiles[] = {
    {"/memory.limit_in_bytes", "/memory.usage_in_bytes", "total_active_file",
     "total_inactive_file"},
    {"/memory.max", "/memory.current", "active_file", "inactive_file"}};

std::optional<uint64_t> read_number(const std::string& path) {
  uint64_t number = 0;
  if (std::ifstream(path) >> number) return number;
  return std::nullopt;
}

// From lines of a name and a number.
std::map<std::string, uint64_t> read_table(const std::string& path) {
  std::map<std::string, uint64_t> table;
  std::ifstream file(path);
  for (std::string line, name; std::getline(file, line);) {
    uint64_t number = 0;
    if (std::istringstream(line) >> name >> number) table[name] = number;
  }
  return table;
}

// The folders of the process's control group, and of those around it, whose limits hold too.
std::vector<std::string> group_folders(const std::string& root, std::string_view controller) {
  std::vector<std::string> folders;
  // Each line is "number:controllers:group". Version 2 names no controllers.
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    std::string number, controllers, group;
    std::istringstream fields(line);
    std::getline(std::getline(std::getline(fields, number, ':'), controllers, ':'), group);
    std::set<std::string> mounts{controllers};
    if (!controllers.empty()) {
      if (message(",{},", controllers).find(message(",{},", controller)) == line.npos) continue;
      mounts.emplace(controller);
    }
    for (size_t end = group.size(); end != line.npos; end = group.rfind('/')) {
      group.resize(end);
      for (const std::string& mount : mounts)
        folders.push_back(message("{}/sys/fs/cgroup/{}{}", root, mount, group));
    }
  }
  return folders;
}

void apply_group(const std::string& folder, const MemoryFiles& files, SystemMemory& memory) {
  const std::optional<uint64_t> limit = read_number(folder + files.limit);
  if (!limit || *limit >= memory.total) return;
  auto statistics = read_table(folder + "/memory.stat");
  const uint64_t cache = statistics[files.active_cache] + statistics[files.inactive_cache];
  const uint64_t usage = read_number(folder + files.usage).value_or(0);
  const uint64_t taken = std::min(usage - std::min(cache, usage), *limit);
  memory = {*limit, std::min(memory.available, *limit - taken)};
}

}  // namespace

SystemMemory system_memory(const std::string& root) {
  auto kilobytes = read_table(root + "/proc/meminfo");
  if (!kilobytes.contains("MemAvailable:")) return {};
  SystemMemory memory{kilobytes["MemTotal:"] << 10, kilobytes["MemAvailable:"] << 10};
  for (const std::string& folder : group_folders(root, "memory")) {
    for (const MemoryFiles& files : kMemoryFiles) apply_group(folder, files, memory);
  }
  memory.total += kilobytes["SwapTotal:"] << 10;
  memory.available += kilobytes["SwapFree:"] << 10;
  return memory;
}

int cpu_quota(const std::string& root) {
  int64_t cores = INT_MAX;
  for (const std::string& folder : group_folders(root, "cpu")) {
    // So many microseconds in each period. No limit is "max" in version 2, and -1 in version 1.
    int64_t quota = 0, period = 0;
    std::ifstream(folder + "/cpu.max") >> quota >> period;
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
    if (quota > 0 && period > 0) cores = std::min(cores, (quota - 1) / period + 1);
  }
  return static_cast<int>(cores);
}

}  // namespace plait
