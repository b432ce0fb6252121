#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "bpe/files.h"

namespace plait::bpe {

/// A short text that differs when the bytes do: their number and their CRC-32.
std::string digest_of(std::string_view bytes);

/// The files of a folder that need not be made again. After a line with its version, the manifest
/// has a line for each: its name, its digest and what it was made from, between tabs.
class Cache {
 public:
  static constexpr std::string_view kManifest = "cache.tsv";
  static constexpr std::string_view kCounts = "dict.txt";
  static constexpr std::string_view kSegmentations = "segments.tsv";

  explicit Cache(std::string folder) : folder_(std::move(folder)) {}

  const std::string& folder() const { return folder_; }
  /// What a file was made from. Empty if that is not known.
  std::string source_of(std::string_view name) const;
  /// The file's text, if it was made from this source and has not changed since.
  std::optional<std::string> read(std::string_view name, std::string_view source) const;
  /// Throws if the input is one of the files that training writes here, under any name.
  void require_spared(const std::string& input) const;
  void write(const std::vector<File>& files, std::string_view source) const;

 private:
  std::string folder_;
};

}  // namespace plait::bpe
