#include "bpe/files.h"

#include <fcntl.h>
#include <plait/op/check.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>

namespace plait::bpe {

namespace fs = std::filesystem;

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
  if (lock_ < 0) fail("cannot write '{}': {}", folder_, std::string(std::strerror(errno)));
  // Some network file systems have no locks, and are written to without one.
  while (::flock(lock_, LOCK_EX) != 0 && errno == EINTR) continue;
}

FolderWriter::~FolderWriter() {
  ::close(lock_);
}

void FolderWriter::stage(const File& file) {
  const std::string path = path_in(folder_, file.name);
  std::error_code ignored;
  require(!fs::exists(path, ignored) || fs::is_regular_file(path, ignored),
          "cannot write '{}': something that is not a file has that name", path);
  make_folder(folder_of(path));
  AtomicFile& staged = staged_.emplace_back(path);
  staged.write(file.text);
  staged.sync();
}

void FolderWriter::commit() {
  for (AtomicFile& file : staged_) file.commit();
}

}  // namespace plait::bpe
