#include "bpe/cache.h"

#include <plait/op/check.h>
#include <zlib.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "bpe/text_reader.h"
#include "bpe/vocabulary.h"

namespace plait::bpe {
namespace {

// The version covers the layout of every file in the cache, and the rules that they are made by.
constexpr std::string_view kHeader = "plait-bpe cache, version 1";

struct CachedFile {
  std::string digest;
  std::string source;
};

using Manifest = std::map<std::string, CachedFile, std::less<>>;

// A file that is missing or damaged is made again, so it is no error.
std::string text_or_nothing(const std::string& path) {
  try {
    return read_text(path);
  } catch (const Error&) {
    return "";
  }
}

Manifest read_manifest(const std::string& folder) {
  const std::string text = text_or_nothing(path_in(folder, Cache::kManifest));
  std::string_view lines = text;
  Manifest manifest;
  if (take_field(lines, '\n') != kHeader) return manifest;
  for_each_line(lines, [&](std::string_view line, int64_t) {
    CachedFile& entry = manifest[std::string(take_field(line, '\t'))];
    entry.digest = take_field(line, '\t');
    entry.source = line;
  });
  return manifest;
}

}  // namespace

std::string digest_of(std::string_view bytes) {
  const auto* data = reinterpret_cast<const Bytef*>(bytes.data());
  return message("{}-{}", bytes.size(), crc32_z(0, data, bytes.size()));
}

std::string Cache::source_of(std::string_view name) const {
  return read_manifest(folder_)[std::string(name)].source;
}

std::optional<std::string> Cache::read(std::string_view name, std::string_view source) const {
  const CachedFile entry = read_manifest(folder_)[std::string(name)];
  if (entry.source != source) return std::nullopt;
  std::string text = text_or_nothing(path_in(folder_, name));
  if (digest_of(text) != entry.digest) return std::nullopt;
  return text;
}

void Cache::require_spared(const std::string& input) const {
  namespace fs = std::filesystem;
  std::error_code missing;
  const fs::path real = fs::canonical(input, missing);
  bool is_replaced = std::ranges::count(kVocabularyFiles, real.filename().string()) > 0 &&
                     fs::equivalent(real.parent_path().parent_path(), folder_, missing);
  for (const std::string_view name : {kManifest, kCounts, kSegmentations})
    is_replaced |= fs::equivalent(input, fs::path(folder_) / name, missing);
  require(!is_replaced, "writing to '{}' would replace the input '{}'; choose another folder",
          folder_, input);
}

void Cache::write(const std::vector<File>& files, std::string_view source) const {
  FolderWriter writer(folder_);
  Manifest manifest = read_manifest(folder_);
  for (const File& file : files) manifest[file.name] = {digest_of(file.text), std::string(source)};
  std::string text = message("{}\n", kHeader);
  for (const auto& [name, entry] : manifest)
    text += message("{}\t{}\t{}\n", name, entry.digest, entry.source);
  // The manifest goes first: a file that is there is then never made again after an interruption.
  writer.stage({std::string(kManifest), text});
  for (const File& file : files) writer.stage(file);
  writer.commit();
}

}  // namespace plait::bpe
