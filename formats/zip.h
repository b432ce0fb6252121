// Zip archives, as far as .npz files use them: stored or deflated, with 64-bit sizes.
#pragma once

#include <initializer_list>
#include <string>
#include <vector>

#include "formats/byte_source.h"
#include "plait/atomic_file.h"
#include "plait/tensor.h"

namespace plait {

struct ZipEntry {
  std::string name;
  uint16_t method = 0;
  uint32_t checksum = 0;
  uint64_t size = 0;
  uint64_t stored_size = 0;
  uint64_t header_offset = 0;
};

std::vector<ZipEntry> list_zip(const ByteSource& archive);
/// The entry's bytes, as a uint8 vector, with their checksum verified.
Tensor extract(const ByteSource& archive, const ZipEntry& entry);

class ZipWriter {
 public:
  explicit ZipWriter(const std::string& path) : file_(path) {}

  /// Adds an entry whose content is the parts, one after the other.
  void add(const std::string& name, std::initializer_list<std::string_view> parts, bool compress);
  void commit();

 private:
  AtomicFile file_;
  std::vector<ZipEntry> entries_;
};

}  // namespace plait
