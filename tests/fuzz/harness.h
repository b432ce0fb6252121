// What the fuzz targets share. Whatever the input, a reader gives a result or a plait::Error.
#pragma once

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string_view>

#include "base/memory.h"
#include "plait/op/check.h"

namespace plait::fuzz {

/// Low, so that what passes it is also quick to compute.
constexpr int64_t kMemoryLimit = 4 << 20;

/// Any other exception than an Error ends the process, and so is a finding.
template <class Action>
void attempt(const Action& action) {
  const auto budget = std::make_shared<MemoryBudget>(kMemoryLimit);
  const MemoryBudget::Use charged(budget.get());
  try {
    action();
  } catch (const Error&) {
  }
}

inline std::string_view text_of(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

/// Writes a file in this process's own temporary folder, and returns its path.
inline std::string write_file(const char* name, std::string_view bytes) {
  namespace fs = std::filesystem;
  static const fs::path folder = fs::temp_directory_path() / message("plait-fuzz-{}", getpid());
  fs::create_directories(folder);
  fs::remove(folder / name);  // overwriting would make some file systems wait for the disk
  std::ofstream(folder / name, std::ios::binary) << bytes;
  return folder / name;
}

}  // namespace plait::fuzz
