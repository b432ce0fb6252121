// Corpora hold what a strict parser refuses: bytes that are not UTF-8, halves of surrogate pairs,
// and Python's NaN. So rows are scanned here, which also spares building the other columns' values.
#include "bpe/json_lines.h"

#include <plait/op/check.h>

#include <algorithm>
#include <charconv>
#include <vector>

#include "bpe/utf8.h"

namespace plait::bpe {
namespace {

constexpr size_t kMaxListedColumns = 50;

bool is_blank(char letter) {
  return letter == ' ' || letter == '\t';
}

class RowScanner {
 public:
  explicit RowScanner(std::string_view line) : rest_(line) {}

  /// Calls visit(key, value) with the source text of each member, quotes included.
  template <class Visit>
  void scan(const Visit& visit) {
    // Files that are joined bring their marks along.
    take(kByteOrderMark);
    if (is_finished()) return;
    if (!take("null")) {
      require(take("{"), "JSON Lines needs an object on each line");
      if (!take("}")) scan_members(visit);
    }
    require(is_finished(), "JSON Lines needs one object on each line, with nothing after it");
  }

 private:
  template <class Visit>
  void scan_members(const Visit& visit) {
    do {
      const std::string_view key = take_value();
      require(key.starts_with('"') && take(":"), "needs a quoted name and a colon, got {}", key);
      visit(key, take_value());
    } while (take(","));
    require(take("}"), "needs a comma or a closing brace after a value");
  }

  bool is_finished() {
    while (!rest_.empty() && is_blank(rest_[0])) rest_.remove_prefix(1);
    return rest_.empty();
  }

  bool take(std::string_view token) {
    if (is_finished() || !rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  size_t end_of_string(size_t start) const {
    for (size_t end = rest_.find('"', start + 1); end != rest_.npos;
         end = rest_.find('"', end + 1)) {
      const size_t backslashes = end - 1 - rest_.find_last_not_of('\\', end - 1);
      if (backslashes % 2 == 0) return end + 1;
    }
    fail("a string has no closing quote");
  }

  size_t end_of_container() const {
    int64_t depth = 0;
    for (size_t at = 0; at < rest_.size(); at = rest_[at] == '"' ? end_of_string(at) : at + 1) {
      if (rest_[at] == '[' || rest_[at] == '{') ++depth;
      if ((rest_[at] == ']' || rest_[at] == '}') && --depth == 0) return at + 1;
    }
    fail("a list or an object is not closed");
  }

  size_t end_of_value() const {
    if (rest_[0] == '"') return end_of_string(0);
    if (rest_[0] == '[' || rest_[0] == '{') return end_of_container();
    return rest_.find_first_of(",:} \t");
  }

  std::string_view take_value() {
    require(!is_finished(), "the object does not end on this line, as JSON Lines needs");
    const size_t end = end_of_value();
    require(end > 0, "a name or a value is missing");
    const std::string_view value = rest_.substr(0, end);
    rest_.remove_prefix(value.size());
    return value;
  }

  std::string_view rest_;
};

char32_t take_hexadecimal(std::string_view& text) {
  const std::string_view digits = text.substr(0, 4);
  uint32_t unit = 0;
  const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), unit, 16).ptr;
  require(end - digits.data() == 4, "\\u needs four hexadecimal digits, got '{}'", digits);
  text.remove_prefix(4);
  return unit;
}

// The text starts after a backslash.
char32_t take_escape(std::string_view& text) {
  constexpr std::string_view kLetters = "\"\\/bfnrt", kMeanings = "\"\\/\b\f\n\r\t";
  const std::string_view letter = text.substr(0, 1);
  text.remove_prefix(1);
  if (letter != "u") {
    require(kLetters.find(letter) != kLetters.npos, "JSON has no escape \\{}", letter);
    return kMeanings[kLetters.find(letter)];
  }
  const char32_t unit = take_hexadecimal(text);
  if (!is_high_surrogate(unit) || !text.starts_with("\\u")) return unit;
  std::string_view after = text.substr(2);
  const char32_t low = take_hexadecimal(after);
  if (!is_low_surrogate(low)) return unit;
  text = after;
  return join_surrogates(unit, low);
}

// The result lies in the source, or else in the buffer.
std::string_view unquoted(std::string_view source, std::string& buffer) {
  std::string_view text = source.substr(1, source.size() - 2);
  if (text.find('\\') == text.npos) return text;
  buffer.clear();
  for (size_t at = text.find('\\'); at != text.npos; at = text.find('\\')) {
    buffer.append(text.substr(0, at));
    text.remove_prefix(at + 1);
    append_utf8(buffer, take_escape(text));
  }
  return buffer.append(text);
}

}  // namespace

int64_t for_each_json_document(const Lines& lines, const std::string& path, std::string_view column,
                               Callback<std::string_view> visit) {
  const std::string lower_column = ascii_lower(column);
  bool has_column = lines.first_number > 1;
  int64_t rows_without_column = 0;
  std::vector<std::string> others;
  std::string buffer;
  const auto read_row = [&](std::string_view line) {
    std::string_view found;
    bool has_members = false;
    RowScanner(line).scan([&](std::string_view key, std::string_view value) {
      has_members = true;
      const std::string_view name = unquoted(key, buffer);
      if (name == column || (found.empty() && ascii_lower(name) == lower_column)) found = value;
      const bool is_listed = has_column || std::ranges::find(others, name) != others.end();
      if (!is_listed && others.size() < kMaxListedColumns) others.emplace_back(name);
    });
    has_column |= !found.empty();
    rows_without_column += has_members && found.empty();
    if (found.empty() || found == "null" || found == "NaN") return;
    require(found[0] == '"', "the column '{}' needs strings, got {}", column, found.substr(0, 40));
    visit(unquoted(found, buffer));
  };
  const auto visit_row = [&](std::string_view line, int64_t number) {
    try {
      read_row(line);
    } catch (const Error& error) {
      fail("'{}', line {}: {}", path, number, std::string(error.what()));
    }
  };
  for_each_line(lines.text, visit_row, lines.first_number);
  require(has_column || others.empty(), "'{}' has no column '{}'; its columns are {}", path, column,
          others);
  return rows_without_column;
}

}  // namespace plait::bpe
