// Text files as people save them: UTF-8 or UTF-16, with a byte-order mark, any line ends, or gzip.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct gzFile_s;

namespace plait::bpe {

/// Whole lines, each ended by "\n" but perhaps the file's last.
struct Lines {
  std::string text;
  int64_t first_number = 1;
};

class TextReader {
 public:
  /// With `cuts_long_lines`, a line of megabytes comes in parts, which have the words of the whole.
  explicit TextReader(std::string path, bool cuts_long_lines = false);

  /// About a megabyte, or nothing at the end of the file.
  std::optional<Lines> next();
  /// How many of the file's bytes have been read.
  int64_t position() const;

 private:
  enum class Encoding { Unknown, Utf8, Utf16LittleEndian, Utf16BigEndian };

  /// Empty at the end of the file.
  std::string read_bytes();
  std::optional<std::string> read_chunk();
  void detect_encoding(std::string& bytes);
  std::string from_utf16(std::string_view bytes);
  void unify_line_ends(std::string& text);
  /// Where a chunk may be cut, if anywhere.
  std::optional<size_t> last_cut(std::string_view chunk) const;

  std::string path_;
  bool cuts_long_lines_;
  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_;
  Encoding encoding_ = Encoding::Unknown;
  // What a chunk leaves to the next.
  char32_t high_surrogate_ = 0;
  bool follows_carriage_return_ = false;
  Lines unfinished_;
};

std::string read_text(const std::string& path);

/// Calls visit(line, number) for each line that is not empty.
template <class Visit>
void for_each_line(std::string_view text, const Visit& visit, int64_t first_number = 1) {
  for (int64_t number = first_number; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    if (!line.empty()) visit(line, number);
    text.remove_prefix(line.size() + (line.size() < text.size()));
  }
}

/// Removes the text up to the first separator, and the separator, and returns that text.
std::string_view take_field(std::string_view& text, char separator);
std::string ascii_lower(std::string_view text);
/// Empty unless the text is a number above 0.
std::optional<int64_t> parse_count(std::string_view text);

}  // namespace plait::bpe
