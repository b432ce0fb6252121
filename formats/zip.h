// Zip archives, as far as .npz files use them: stored or deflated. libzip does the work.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "plait/attributes.h"

struct zip;

namespace plait {

/// Errors leave it to the caller to name the file.
class ZipReader {
 public:
  explicit ZipReader(const std::string& path);

  const Strings& names() const { return names_; }
  /// The entry's bytes, as a uint8 vector, with their checksum verified.
  Tensor extract(size_t index) const;

 private:
  std::shared_ptr<zip> archive_;
  Strings names_;
};

struct ZipEntry {
  std::string name;
  /// The content is the header, and then the tensor's bytes.
  std::string header;
  Tensor data;
};

void write_zip(const std::string& path, const std::vector<ZipEntry>& entries, bool compress);

}  // namespace plait
