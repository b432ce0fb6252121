#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace plait {

/// A file that appears whole or not at all. It is written under a temporary name, which commit()
/// gives up for the real one; without a commit, whatever was at the path stays as it was.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(const void* data, size_t bytes);
  void write(std::string_view bytes) { write(bytes.data(), bytes.size()); }
  /// The number of bytes written so far.
  uint64_t size() const { return size_; }
  /// Waits until they are on the disk, which leaves a commit little to do or to fail at.
  void sync() const;
  void commit();

 private:
  void check(bool succeeded) const;

  std::string path_;
  /// Empty for a device, a pipe or an open descriptor, which is written to directly.
  std::string temporary_;
  /// Whether the file gets even its temporary name only in commit().
  bool is_nameless_ = false;
  int descriptor_ = -1;
  uint64_t size_ = 0;
};

void write_atomically(const std::string& path, std::string_view bytes);

}  // namespace plait
