#include "base/system_memory.h"

#include <algorithm>
#include <fstream>
#include <map>
#include <optional>
#include <sstream>

namespace plait {
namespace {

// The two versions of control groups differ only in their names for things.
struct GroupFiles {
  const char *mount, *limit, *usage, *active_cache, *inactive_cache;
};
constexpr GroupFiles kVersion1{"/sys/fs/cgroup/memory", "/memory.limit_in_bytes",
                               "/memory.usage_in_bytes", "total_active_file",
                               "total_inactive_file"};
constexpr GroupFiles kVersion2{"/sys/fs/cgroup", "/memory.max", "/memory.current", "active_file",
                               "inactive_file"};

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

// A group's limit also holds for those inside it.
void apply_groups(const std::string& root, const GroupFiles& files, std::string group,
                  SystemMemory& memory) {
  while (true) {
    const std::string folder = std::string(root).append(files.mount).append(group);
    const std::optional<uint64_t> limit = read_number(folder + files.limit);
    if (limit && *limit < memory.total) {
      auto statistics = read_table(folder + "/memory.stat");
      const uint64_t cache = statistics[files.active_cache] + statistics[files.inactive_cache];
      const uint64_t usage = read_number(folder + files.usage).value_or(0);
      const uint64_t taken = std::min(usage - std::min(cache, usage), *limit);
      memory = {*limit, std::min(memory.available, *limit - taken)};
    }
    const size_t slash = group.rfind('/');
    if (slash == std::string::npos) return;
    group.resize(slash);
  }
}

}  // namespace

SystemMemory system_memory(const std::string& root) {
  auto kilobytes = read_table(root + "/proc/meminfo");
  if (!kilobytes.contains("MemAvailable:")) return {};
  SystemMemory memory{kilobytes["MemTotal:"] << 10, kilobytes["MemAvailable:"] << 10};

  // Each line is "number:controllers:group".
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::string group = line.substr(line.find(':', line.find(':') + 1) + 1);
    if (line.starts_with("0::")) apply_groups(root, kVersion2, group, memory);
    if (line.find(":memory:") != std::string::npos) apply_groups(root, kVersion1, group, memory);
  }
  memory.total += kilobytes["SwapTotal:"] << 10;
  memory.available += kilobytes["SwapFree:"] << 10;
  return memory;
}

}  // namespace plait
