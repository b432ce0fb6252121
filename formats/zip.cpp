#include "formats/zip.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "formats/packing.h"
#include "plait/op/check.h"

namespace plait {
namespace {

constexpr std::string_view kLocalHeader = "PK\3\4";
constexpr std::string_view kDirectoryEntry = "PK\1\2";
constexpr std::string_view kEnd = "PK\5\6";
constexpr std::string_view kEnd64 = "PK\6\6";
constexpr std::string_view kEnd64Locator = "PK\6\7";
constexpr uint16_t kStored = 0;
constexpr uint16_t kDeflated = 8;
constexpr uint16_t kZip64Version = 45;
constexpr uint16_t kZip64Extra = 1;
/// In a 32-bit field: the number is in the zip64 extra field.
constexpr uint32_t kSeeZip64 = 0xffffffff;
/// zlib counts in 32 bits, so it gets data piece by piece.
constexpr uint64_t kPiece = 1 << 20;

template <class T>
T number_at(std::string_view bytes, size_t offset) {
  require(offset + sizeof(T) <= bytes.size(), "the archive's directory is damaged");
  T number;
  std::memcpy(&number, bytes.data() + offset, sizeof number);
  return number;
}

/// The numbers side by side, each as wide as its type.
template <class... T>
std::string record(T... numbers) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&numbers), sizeof numbers), ...);
  return bytes;
}

uint32_t extend_checksum(uint32_t checksum, std::string_view bytes) {
  if (bytes.empty()) return checksum;
  return crc32_z(checksum, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::string read_directory(const ByteSource& archive) {
  constexpr uint64_t kLocatorSize = 20, kEndSize = 22;
  const uint64_t tail_size = std::min<uint64_t>(archive.size(), 1 << 17);
  const std::string tail = archive.read(archive.size() - tail_size, tail_size);
  // The ending's own numbers may happen to look like its mark.
  const size_t end = tail.rfind(kEnd, tail_size - std::min(kEndSize, tail_size));
  require(end != std::string::npos, "the archive is truncated: its directory is missing");
  if (end >= kLocatorSize && tail.substr(end - kLocatorSize).starts_with(kEnd64Locator)) {
    const std::string end64 = archive.read(number_at<uint64_t>(tail, end - kLocatorSize + 8), 56);
    return archive.read(number_at<uint64_t>(end64, 48), number_at<uint64_t>(end64, 40));
  }
  return archive.read(number_at<uint32_t>(tail, end + 16), number_at<uint32_t>(tail, end + 12));
}

void read_zip64_fields(std::string_view extra, ZipEntry& entry) {
  for (size_t at = 0; at + 4 <= extra.size(); at += 4 + number_at<uint16_t>(extra, at + 2)) {
    if (number_at<uint16_t>(extra, at) != kZip64Extra) continue;
    size_t next = at + 4;
    for (uint64_t* field : {&entry.size, &entry.stored_size, &entry.header_offset}) {
      if (*field != kSeeZip64) continue;
      *field = number_at<uint64_t>(extra, next);
      next += sizeof(uint64_t);
    }
  }
}

Tensor inflate_entry(const ByteSource& archive, uint64_t start, const ZipEntry& entry) {
  constexpr uint64_t kBestRatio = 1032;  // what deflate cannot beat
  require(entry.size / kBestRatio <= entry.stored_size, "its size in the archive is damaged");
  Tensor bytes = Tensor::uninitialized(DType::UInt8, {static_cast<int64_t>(entry.size)});
  z_stream stream{};
  require(inflateInit2(&stream, -MAX_WBITS) == Z_OK, "zlib failed to start");
  const std::unique_ptr<z_stream, int (*)(z_streamp)> cleanup(&stream, inflateEnd);
  stream.next_out = bytes.data<uint8_t>();
  std::string piece;
  int status = Z_OK;
  while (status == Z_OK) {
    if (stream.avail_in == 0) {
      const uint64_t left = entry.stored_size - stream.total_in;
      piece = archive.read(start + stream.total_in, std::min(kPiece, left));
      stream.next_in = reinterpret_cast<const Bytef*>(piece.data());
      stream.avail_in = piece.size();
    }
    stream.avail_out = std::min(kPiece, entry.size - stream.total_out);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  require(status == Z_STREAM_END && stream.total_out == entry.size,
          "its compressed data is damaged");
  return bytes;
}

std::string deflate_parts(std::initializer_list<std::string_view> parts) {
  z_stream stream{};
  const int started =
      deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, -MAX_WBITS, 8, Z_DEFAULT_STRATEGY);
  require(started == Z_OK, "zlib failed to start");
  const std::unique_ptr<z_stream, int (*)(z_streamp)> cleanup(&stream, deflateEnd);
  std::string compressed;
  std::string buffer(kPiece, '\0');
  const auto feed = [&](std::string_view piece, int flush) {
    stream.next_in = reinterpret_cast<const Bytef*>(piece.data());
    stream.avail_in = piece.size();
    do {
      stream.next_out = reinterpret_cast<Bytef*>(buffer.data());
      stream.avail_out = buffer.size();
      deflate(&stream, flush);
      compressed.append(buffer, 0, buffer.size() - stream.avail_out);
    } while (stream.avail_out == 0);
  };
  for (const std::string_view part : parts) {
    for (size_t at = 0; at < part.size(); at += kPiece) feed(part.substr(at, kPiece), Z_NO_FLUSH);
  }
  feed({}, Z_FINISH);
  return compressed;
}

/// The fields that an entry's local header and its line in the directory have in common.
std::string common_fields(const ZipEntry& entry, const std::string& extra) {
  constexpr uint16_t kUtf8Names = 1 << 11;
  constexpr uint32_t kStartOf1980 = 0x210000;  // a fixed time, so equal content gives equal files
  return record(kZip64Version, kUtf8Names, entry.method, kStartOf1980, entry.checksum, kSeeZip64,
                kSeeZip64, static_cast<uint16_t>(entry.name.size()),
                static_cast<uint16_t>(extra.size()));
}

}  // namespace

std::vector<ZipEntry> list_zip(const ByteSource& archive) {
  constexpr size_t kFixedSize = 46;
  const std::string directory = read_directory(archive);
  std::vector<ZipEntry> entries;
  uint64_t unclaimed = archive.size();
  for (std::string_view rest = directory; !rest.empty();) {
    const size_t name_size = number_at<uint16_t>(rest, 28);
    const size_t extra_size = number_at<uint16_t>(rest, 30);
    const size_t size = kFixedSize + name_size + extra_size + number_at<uint16_t>(rest, 32);
    require(rest.starts_with(kDirectoryEntry) && size <= rest.size(),
            "the archive's directory is damaged");
    ZipEntry entry{.name = std::string(rest.substr(kFixedSize, name_size)),
                   .method = number_at<uint16_t>(rest, 10),
                   .checksum = number_at<uint32_t>(rest, 16),
                   .size = number_at<uint32_t>(rest, 24),
                   .stored_size = number_at<uint32_t>(rest, 20),
                   .header_offset = number_at<uint32_t>(rest, 42)};
    read_zip64_fields(rest.substr(kFixedSize + name_size, extra_size), entry);
    // Entries that share their data would let a small file take any time to read.
    require(entry.stored_size <= unclaimed,
            "the archive's directory is damaged: its entries hold more than the whole file");
    unclaimed -= entry.stored_size;
    entries.push_back(std::move(entry));
    rest.remove_prefix(size);
  }
  return entries;
}

Tensor extract(const ByteSource& archive, const ZipEntry& entry) {
  const std::string header = archive.read(entry.header_offset, 30);
  require(header.starts_with(kLocalHeader), "its header in the archive is damaged");
  require(entry.method == kStored || entry.method == kDeflated,
          "it is compressed by method {}, but only deflate is supported", entry.method);
  const uint64_t start = entry.header_offset + header.size() + number_at<uint16_t>(header, 26) +
                         number_at<uint16_t>(header, 28);
  archive.expect(start, entry.stored_size);
  const Tensor bytes =
      entry.method == kDeflated
          ? inflate_entry(archive, start, entry)
          : read_packed(archive, start, DType::UInt8, {static_cast<int64_t>(entry.stored_size)});
  require(extend_checksum(0, bytes_of(bytes)) == entry.checksum,
          "its data is damaged: the checksum does not match");
  return bytes;
}

void ZipWriter::add(const std::string& name, std::initializer_list<std::string_view> parts,
                    bool compress) {
  require(name.size() <= 0xffff, "a name of {} bytes is too long for an archive", name.size());
  ZipEntry entry{
      .name = name, .method = compress ? kDeflated : kStored, .header_offset = file_.size()};
  for (const std::string_view part : parts) {
    entry.checksum = extend_checksum(entry.checksum, part);
    entry.size += part.size();
  }
  const std::string compressed = compress ? deflate_parts(parts) : "";
  entry.stored_size = compress ? compressed.size() : entry.size;

  const std::string extra = record(kZip64Extra, uint16_t{16}, entry.size, entry.stored_size);
  file_.write(std::string(kLocalHeader) + common_fields(entry, extra) + name + extra);
  if (compress) {
    file_.write(compressed);
  } else {
    for (const std::string_view part : parts) file_.write(part);
  }
  entries_.push_back(std::move(entry));
}

void ZipWriter::commit() {
  const uint64_t start = file_.size();
  for (const ZipEntry& entry : entries_) {
    const std::string extra =
        record(kZip64Extra, uint16_t{24}, entry.size, entry.stored_size, entry.header_offset);
    const std::string no_comment_or_attributes(10, '\0');
    file_.write(std::string(kDirectoryEntry) + record(kZip64Version) + common_fields(entry, extra) +
                no_comment_or_attributes + record(kSeeZip64) + entry.name + extra);
  }
  const uint64_t end = file_.size();
  const uint64_t count = entries_.size();
  constexpr uint32_t kDisk = 0;
  if (count == 0) {
    // Readers know an empty archive by its first bytes, which must be those of the plain ending.
    file_.write(std::string(kEnd) + std::string(18, '\0'));
  } else {
    file_.write(std::string(kEnd64) + record(uint64_t{44}, kZip64Version, kZip64Version, kDisk,
                                             kDisk, count, count, end - start, start));
    file_.write(std::string(kEnd64Locator) + record(kDisk, end, uint32_t{1}));
    file_.write(std::string(kEnd) + record(kDisk, kSeeZip64, kSeeZip64, kSeeZip64, uint16_t{0}));
  }
  file_.commit();
}

}  // namespace plait
