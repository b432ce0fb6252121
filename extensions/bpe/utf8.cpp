#include "bpe/utf8.h"

#include <utf8.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace plait::bpe {
namespace {

bool starts_with_eight_ascii(std::string_view text) {
  uint64_t bytes;
  if (text.size() < sizeof(bytes)) return false;
  std::memcpy(&bytes, text.data(), sizeof(bytes));
  return (bytes & 0x8080808080808080) == 0;
}

// Most text is mostly ASCII, which is quicker to skip than to validate.
size_t valid_size(std::string_view text) {
  for (std::string_view rest = text;;) {
    while (starts_with_eight_ascii(rest)) rest.remove_prefix(8);
    const std::string_view stretch = rest.substr(0, 32);
    const size_t valid = utf8::find_invalid(stretch.begin(), stretch.end()) - stretch.begin();
    if (valid == 0) return text.size() - rest.size();
    rest.remove_prefix(valid);
  }
}

// As many of the bytes as could still have begun a character, and at least 1.
size_t broken_character_size(std::string_view bytes) {
  for (size_t size = std::min<size_t>(bytes.size(), 3); size > 1; --size) {
    const std::string completed = std::string(bytes.substr(0, size)) + "\x80\x80";
    if (utf8::find_invalid(completed) > 0) return size;
  }
  return 1;
}

}  // namespace

void append_utf8(std::string& text, char32_t code) {
  const bool is_surrogate = is_high_surrogate(code) || is_low_surrogate(code);
  utf8::append(is_surrogate ? kReplacementCharacter : code, text);
}

bool is_utf8(std::string_view text) {
  return valid_size(text) == text.size();
}

bool append_repaired(std::string& text, std::string_view bytes, Replace unit) {
  for (bool is_repaired = false;; is_repaired = true) {
    const size_t valid = valid_size(bytes);
    text.append(bytes.substr(0, valid));
    bytes.remove_prefix(valid);
    if (bytes.empty()) return is_repaired;
    append_utf8(text, kReplacementCharacter);
    bytes.remove_prefix(unit == Replace::EachByte ? 1 : broken_character_size(bytes));
  }
}

}  // namespace plait::bpe
