#include "bpe/files.h"

#include <fcntl.h>
#include <plait/op/check.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <memory>

namespace plait::bpe {
namespace {

namespace fs = std::filesystem;

void check_written(bool succeeded, const std::string& path) {
  if (!succeeded) fail("cannot write '{}': {}", path, std::string(std::strerror(errno)));
}

}  // namespace

std::string path_in(const std::string& folder, std::string_view name) {
  return fs::path(folder) / name;
}

std::string full_path(const std::string& path) {
  std::error_code error;
  const fs::path full = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error) return path;
  return full.has_filename() ? full : full.parent_path();
}

std::string name_of(const std::string& path) {
  return fs::path(path).filename();
}

std::string folder_of(const std::string& path) {
  const fs::path folder = fs::path(path).parent_path();
  return folder.empty() ? "." : folder;
}

bool exists(const std::string& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

bool is_folder(const std::string& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

std::vector<std::string> names_in(const std::string& folder) {
  std::error_code error;
  std::vector<std::string> names;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  require(!error, "cannot read the folder '{}': {}", folder, error.message());
  std::ranges::sort(names);
  return names;
}

void make_folder(const std::string& path) {
  std::error_code error;
  fs::create_directories(path, error);
  require(!error, "cannot make the folder '{}': {}", path, error.message());
}

FolderWriter::FolderWriter(std::string folder)
    : folder_(std::move(folder)), lock_(::open(folder_.c_str(), O_DIRECTORY | O_CLOEXEC)) {
  check_written(lock_ >= 0, folder_);
  // Some network file systems have no locks, and are written to without one.
  while (::flock(lock_, LOCK_EX) != 0 && errno == EINTR) continue;
}

FolderWriter::~FolderWriter() {
  // The names are fixed, so this also clears away what a process that was killed left.
  for (size_t i = 0;; ++i) {
    const bool was_there = ::unlink(temporary_path(i).c_str()) == 0;
    if (!was_there && i >= staged_.size()) break;
  }
  ::close(lock_);
}

std::string FolderWriter::temporary_path(size_t index) const {
  return path_in(folder_, message(".plait-bpe-{}.tmp", index));
}

void FolderWriter::stage(const File& file) {
  const std::string path = path_in(folder_, file.name), temporary = temporary_path(staged_.size());
  std::error_code ignored;
  require(!fs::exists(path, ignored) || fs::is_regular_file(path, ignored),
          "cannot write '{}': something that is not a file has that name", path);
  staged_.push_back(path);
  ::unlink(temporary.c_str());
  const std::unique_ptr<FILE, int (*)(FILE*)> stream(std::fopen(temporary.c_str(), "wbxe"),
                                                     std::fclose);
  check_written(stream != nullptr, path);
  const size_t size = file.text.size();
  check_written(std::fwrite(file.text.data(), 1, size, stream.get()) == size, path);
  // The data must reach the disk before the name does, or a power cut could leave an empty file.
  check_written(std::fflush(stream.get()) == 0 && ::fsync(fileno(stream.get())) == 0, path);
}

void FolderWriter::commit() {
  for (const std::string& path : staged_) make_folder(folder_of(path));
  for (size_t i = 0; i < staged_.size(); ++i)
    check_written(std::rename(temporary_path(i).c_str(), staged_[i].c_str()) == 0, staged_[i]);
}

}  // namespace plait::bpe
