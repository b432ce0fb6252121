#include "plait/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <random>

#include "plait/op/check.h"

namespace plait {
namespace {

namespace fs = std::filesystem;

constexpr const char* kOpenFiles = "/proc/self/fd";

// Whether the path leads to a file that is already open, as /dev/stdout does. A rename would
// replace that link itself, for every program.
bool names_a_descriptor(fs::path path) {
  constexpr int kMaxLinks = 40;
  std::error_code error;
  for (int links = 0; links < kMaxLinks; ++links) {
    const fs::path target = fs::read_symlink(path, error);
    if (error) return false;
    if (fs::equivalent(path.parent_path(), kOpenFiles, error)) return true;
    path = path.parent_path() / target;
  }
  return false;
}

// Such a file vanishes if the process is killed. Not every file system has them.
int open_nameless(const fs::path& folder) {
  if (::access(kOpenFiles, X_OK) != 0) return -1;
  return ::open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
}

}  // namespace

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)) {
  require(!path_.empty() && path_.find('\0') == std::string::npos, "'{}' is not a file's path",
          path_.c_str());
  struct stat existing{};
  const bool exists = ::stat(path_.c_str(), &existing) == 0;
  if (exists && (!S_ISREG(existing.st_mode) || names_a_descriptor(path_))) {
    descriptor_ = ::open(path_.c_str(), O_WRONLY | O_TRUNC | O_CLOEXEC);
    check(descriptor_ >= 0);
    return;
  }
  // A rename is atomic only within one file system, so the temporary file is a neighbour.
  const std::string name = message(".plait-{}-{}.tmp", ::getpid(), std::random_device()());
  temporary_ = fs::path(path_).replace_filename(name);
  descriptor_ = open_nameless(fs::path(path_).replace_filename("."));
  is_nameless_ = descriptor_ >= 0;
  if (!is_nameless_)
    descriptor_ = ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  check(descriptor_ >= 0);
  if (exists) ::fchmod(descriptor_, existing.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void AtomicFile::check(bool succeeded) const {
  if (!succeeded) fail("cannot write '{}': {}", path_, std::string(std::strerror(errno)));
}

void AtomicFile::write(const void* data, size_t bytes) {
  const auto* next = static_cast<const char*>(data);
  while (bytes > 0) {
    const ssize_t written = ::write(descriptor_, next, bytes);
    if (written < 0 && errno == EINTR) continue;
    check(written > 0);
    next += written;
    bytes -= written;
    size_ += written;
  }
}

void AtomicFile::sync() const {
  if (!temporary_.empty()) check(::fsync(descriptor_) == 0);
}

void AtomicFile::commit() {
  if (temporary_.empty()) return;
  // The data must reach the disk before the name does, or a power cut could leave an empty file.
  sync();
  if (is_nameless_) {
    const std::string link = message("{}/{}", kOpenFiles, descriptor_);
    check(::linkat(AT_FDCWD, link.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) == 0);
  }
  check(::rename(temporary_.c_str(), path_.c_str()) == 0);
  temporary_.clear();
}

void write_atomically(const std::string& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace plait
