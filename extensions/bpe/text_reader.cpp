#include "bpe/text_reader.h"

#include <plait/op/check.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <utility>

#include "bpe/utf8.h"

namespace plait::bpe {
namespace {

using namespace std::string_view_literals;

// Even, so that no chunk ends inside a unit of UTF-16.
constexpr size_t kChunkBytes = 1 << 20;
constexpr size_t kExaminedBytes = 4096;

constexpr std::pair<std::string_view, std::string_view> kOtherFormats[] = {
    {"\x28\xB5\x2F\xFD", "compressed by Zstandard; unpack it, or use gzip"},
    {"\xFD\x37zXZ", "compressed by xz; unpack it, or use gzip"},
    {"BZh91AY&SY", "compressed by bzip2; unpack it, or use gzip"},
    {"PK\x03\x04", "a zip archive; unpack it"},
    {"ARROW1\0\0"sv, "an Arrow file; save it as Parquet"},
    {"version https://git-lfs.github.com/spec/", "a Git LFS pointer; fetch it with git lfs pull"},
};

void require_text(std::string_view start, const std::string& path) {
  for (const auto& [signature, what] : kOtherFormats)
    require(!start.starts_with(signature), "'{}' is {}", path, what);
  start = start.substr(0, kExaminedBytes);
  const int64_t nulls = std::ranges::count(start, '\0');
  require(nulls < 8 || nulls < std::ssize(start) / 8,
          "'{}' is full of null bytes, so it is not UTF-8, nor UTF-16 with a byte-order mark",
          path);
}

int64_t count_line_ends(std::string_view text) {
  int64_t count = 0;
  for (size_t at = text.find('\n'); at != text.npos; at = text.find('\n', at + 1)) ++count;
  return count;
}

}  // namespace

// zlib reads a file that is not compressed as it is.
TextReader::TextReader(std::string path, bool cuts_long_lines)
    : path_(std::move(path)),
      cuts_long_lines_(cuts_long_lines),
      file_(gzopen(path_.c_str(), "rbe"), gzclose) {
  if (!file_) fail("cannot read '{}': {}", path_, std::string(std::strerror(errno)));
}

int64_t TextReader::position() const {
  return std::max<int64_t>(gzoffset(file_.get()), 0);
}

std::string TextReader::read_bytes() {
  if (gzeof(file_.get())) return "";
  std::string bytes(kChunkBytes, '\0');
  const int size = gzread(file_.get(), bytes.data(), bytes.size());
  int error = Z_OK;
  gzerror(file_.get(), &error);
  if (error == Z_ERRNO) fail("cannot read '{}': {}", path_, std::string(std::strerror(errno)));
  require(error == Z_OK && size >= 0, "'{}' is a gzip file that is damaged or cut short", path_);
  bytes.resize(size);
  return bytes;
}

void TextReader::detect_encoding(std::string& bytes) {
  encoding_ = Encoding::Utf8;
  if (bytes.starts_with("\xFF\xFE")) encoding_ = Encoding::Utf16LittleEndian;
  if (bytes.starts_with("\xFE\xFF")) encoding_ = Encoding::Utf16BigEndian;
  if (encoding_ != Encoding::Utf8) bytes.erase(0, 2);
  if (bytes.starts_with(kByteOrderMark)) bytes.erase(0, kByteOrderMark.size());
}

std::string TextReader::from_utf16(std::string_view bytes) {
  const int high_byte = encoding_ == Encoding::Utf16LittleEndian ? 1 : 0;
  std::string text;
  for (size_t i = 0; i + 1 < bytes.size(); i += 2) {
    const char32_t unit = uint8_t(bytes[i + high_byte]) << 8 | uint8_t(bytes[i + 1 - high_byte]);
    const char32_t high = std::exchange(high_surrogate_, is_high_surrogate(unit) ? unit : 0);
    if (high && is_low_surrogate(unit)) {
      append_utf8(text, join_surrogates(high, unit));
      continue;
    }
    if (high) append_utf8(text, kReplacementCharacter);
    if (!high_surrogate_) append_utf8(text, unit);
  }
  return text;
}

void TextReader::unify_line_ends(std::string& text) {
  if (!follows_carriage_return_ && text.find('\r') == text.npos) return;
  size_t size = 0;
  for (const char byte : text) {
    const bool follows = std::exchange(follows_carriage_return_, byte == '\r');
    if (byte != '\n' || !follows) text[size++] = byte == '\r' ? '\n' : byte;
  }
  text.resize(size);
}

std::optional<std::string> TextReader::read_chunk() {
  std::string chunk = read_bytes();
  if (chunk.empty()) return std::nullopt;
  const bool is_first = encoding_ == Encoding::Unknown;
  if (is_first) detect_encoding(chunk);
  if (encoding_ != Encoding::Utf8) chunk = from_utf16(chunk);
  if (is_first) require_text(chunk, path_);
  unify_line_ends(chunk);
  return chunk;
}

std::optional<size_t> TextReader::last_cut(std::string_view chunk) const {
  if (const size_t end = chunk.rfind('\n'); end != chunk.npos) return end + 1;
  if (!cuts_long_lines_) return std::nullopt;
  // No word runs from a visible character on into a space, and a part that starts with a space is
  // given no other.
  for (size_t at = chunk.rfind(' '); at != chunk.npos && at > 0; at = chunk.rfind(' ', at - 1)) {
    if (chunk[at - 1] > ' ' && chunk[at - 1] <= '~') return at;
  }
  return std::nullopt;
}

std::optional<Lines> TextReader::next() {
  Lines lines = std::exchange(unfinished_, {});
  while (const auto chunk = read_chunk()) {
    const std::optional<size_t> cut = gzeof(file_.get()) ? chunk->size() : last_cut(*chunk);
    lines.text.append(*chunk, 0, cut.value_or(chunk->size()));
    if (!cut) continue;
    unfinished_ = {chunk->substr(*cut), lines.first_number + count_line_ends(lines.text)};
    break;
  }
  if (lines.text.empty()) return std::nullopt;
  return lines;
}

std::string read_text(const std::string& path) {
  TextReader reader(path);
  std::string text;
  while (const auto lines = reader.next()) text += lines->text;
  return text;
}

std::string_view take_field(std::string_view& text, char separator) {
  const std::string_view field = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(field.size() + 1, text.size()));
  return field;
}

std::string ascii_lower(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return lower;
}

std::optional<int64_t> parse_count(std::string_view text) {
  int64_t count = 0;
  const char* const end = text.data() + text.size();
  if (std::from_chars(text.data(), end, count).ptr != end || count <= 0) return std::nullopt;
  return count;
}

}  // namespace plait::bpe
