#include "formats/zip.h"

#include <zip.h>

#include <algorithm>
#include <filesystem>

#include "formats/packing.h"
#include "plait/atomic_file.h"
#include "plait/op/check.h"

namespace plait {
namespace {

std::string error_text(int code) {
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string text = zip_error_strerror(&error);
  zip_error_fini(&error);
  return text;
}

zip_stat_t describe_entry(zip_t* archive, size_t index) {
  zip_stat_t entry;
  if (zip_stat_index(archive, index, ZIP_FL_ENC_RAW, &entry) != 0)
    fail("the archive's directory is damaged: {}", zip_strerror(archive));
  return entry;
}

zip_buffer_fragment_t fragment_of(std::string_view bytes) {
  return {reinterpret_cast<uint8_t*>(const_cast<char*>(bytes.data())), bytes.size()};
}

bool add_entry(zip_t* archive, const ZipEntry& entry, bool compress) {
  constexpr uint16_t kStartOf1980 = 0x21;  // a fixed date, so equal content gives equal files
  const zip_buffer_fragment_t parts[] = {fragment_of(entry.header),
                                         fragment_of(bytes_of(entry.data))};
  zip_source_t* content = zip_source_buffer_fragment(archive, parts, std::size(parts), 0);
  const int64_t index = zip_file_add(archive, entry.name.c_str(), content, ZIP_FL_ENC_GUESS);
  if (index < 0) zip_source_free(content);
  return index >= 0 && zip_file_set_dostime(archive, index, 0, kStartOf1980, 0) == 0 &&
         zip_set_file_compression(archive, index, compress ? ZIP_CM_DEFLATE : ZIP_CM_STORE, 0) == 0;
}

void fill_archive(zip_source_t* memory, const std::vector<ZipEntry>& entries, bool compress) {
  zip_t* archive = zip_open_from_source(memory, ZIP_TRUNCATE, nullptr);
  require(archive != nullptr, "out of memory");
  zip_source_keep(memory);
  zip_set_archive_flag(archive, ZIP_AFL_CREATE_OR_KEEP_FILE_FOR_EMPTY_ARCHIVE, 1);
  const auto add = [&](const ZipEntry& entry) { return add_entry(archive, entry, compress); };
  if (std::ranges::all_of(entries, add) && zip_close(archive) == 0) return;
  const std::string reason = zip_strerror(archive);
  zip_discard(archive);
  fail("cannot make an archive: {}", reason);
}

}  // namespace

ZipReader::ZipReader(const std::string& path) {
  int error = ZIP_ER_OK;
  archive_.reset(zip_open(path.c_str(), ZIP_RDONLY, &error), zip_discard);
  if (!archive_) fail("the archive is truncated or damaged: {}", error_text(error));
  // Entries that share their data would let a small file take any time to read.
  uint64_t unclaimed = std::filesystem::file_size(path);
  for (int64_t i = 0; i < zip_get_num_entries(archive_.get(), 0); ++i) {
    const zip_stat_t entry = describe_entry(archive_.get(), i);
    require(entry.comp_size <= unclaimed,
            "the archive's directory is damaged: its entries hold more than the whole file");
    unclaimed -= entry.comp_size;
    names_.emplace_back(entry.name);
  }
}

Tensor ZipReader::extract(size_t index) const {
  constexpr uint64_t kBestRatio = 1032;  // what deflate cannot beat
  const zip_stat_t entry = describe_entry(archive_.get(), index);
  require(entry.comp_method == ZIP_CM_STORE || entry.comp_method == ZIP_CM_DEFLATE,
          "it is compressed by method {}, but only deflate is supported", entry.comp_method);
  require(entry.size / kBestRatio <= entry.comp_size, "its size in the archive is damaged");
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(
      zip_fopen_index(archive_.get(), index, 0), zip_fclose);
  if (!file) fail("it cannot be extracted: {}", zip_strerror(archive_.get()));
  Tensor bytes = Tensor::uninitialized(DType::UInt8, {static_cast<int64_t>(entry.size)});
  // The checksum is compared on reading past the end.
  char surplus;
  require(zip_fread(file.get(), bytes.raw(), entry.size) == bytes.size() &&
              zip_fread(file.get(), &surplus, 1) == 0,
          "its data is damaged: the size or the checksum does not match");
  return bytes;
}

// libzip seeks as it writes, so the archive is made in memory.
void write_zip(const std::string& path, const std::vector<ZipEntry>& entries, bool compress) {
  AtomicFile file(path);
  const std::unique_ptr<zip_source_t, void (*)(zip_source_t*)> memory(
      zip_source_buffer_create(nullptr, 0, 0, nullptr), zip_source_free);
  fill_archive(memory.get(), entries, compress);
  require(zip_source_open(memory.get()) == 0, "out of memory");
  std::string piece(1 << 20, '\0');
  while (const int64_t size = zip_source_read(memory.get(), piece.data(), piece.size())) {
    require(size > 0, "cannot read back the archive for '{}'", path);
    file.write(piece.data(), size);
  }
  file.commit();
}

}  // namespace plait
