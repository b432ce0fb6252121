#include "bpe/utf8.h"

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

size_t valid_size(std::string_view text) {
  std::string_view rest = text;
  while (!rest.empty()) {
    if (starts_with_eight_ascii(rest)) {
      rest.remove_prefix(8);
      continue;
    }
    const Character character = first_character(rest);
    if (!character.is_valid) break;
    rest.remove_prefix(character.size);
  }
  return text.size() - rest.size();
}

}  // namespace

void append_utf8(std::string& text, char32_t code) {
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  if (is_high_surrogate(code) || is_low_surrogate(code)) code = kReplacementCharacter;
  const int size = 2 + (code >= 0x800) + (code >= 0x10000);
  text.push_back(static_cast<char>(0xFF00 >> size | code >> 6 * (size - 1)));
  for (int shift = 6 * (size - 2); shift >= 0; shift -= 6)
    text.push_back(static_cast<char>(0x80 | (code >> shift & 0x3F)));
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
    bytes.remove_prefix(unit == Replace::EachByte ? 1 : first_character(bytes).size);
  }
}

}  // namespace plait::bpe
