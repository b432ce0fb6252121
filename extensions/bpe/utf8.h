#pragma once

#include <string>
#include <string_view>

namespace plait::bpe {

constexpr char32_t kReplacementCharacter = 0xFFFD;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

struct Character {
  char32_t code;
  /// In bytes. For an invalid one, as many as could still have begun a character, and at least 1.
  int size;
  bool is_valid;
};

/// The text is not empty.
inline Character first_character(std::string_view text) {
  const unsigned char lead = text[0];
  if (lead < 0x80) return {lead, 1, true};
  if (lead < 0xC2 || lead > 0xF4) return {kReplacementCharacter, 1, false};
  const int size = 2 + (lead >= 0xE0) + (lead >= 0xF0);
  // The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
  unsigned char lowest = 0x80, highest = 0xBF;
  if (lead == 0xE0) lowest = 0xA0;
  if (lead == 0xF0) lowest = 0x90;
  if (lead == 0xED) highest = 0x9F;
  if (lead == 0xF4) highest = 0x8F;
  char32_t code = lead & (0x7F >> size);
  for (int i = 1; i < size; ++i, lowest = 0x80, highest = 0xBF) {
    const unsigned char byte = i < std::ssize(text) ? text[i] : 0;
    if (byte < lowest || byte > highest) return {kReplacementCharacter, i, false};
    code = code << 6 | (byte & 0x3F);
  }
  return {code, size, true};
}

constexpr bool is_high_surrogate(char32_t unit) {
  return unit >= 0xD800 && unit < 0xDC00;
}
constexpr bool is_low_surrogate(char32_t unit) {
  return unit >= 0xDC00 && unit < 0xE000;
}
constexpr char32_t join_surrogates(char32_t high, char32_t low) {
  return 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00);
}

/// A surrogate becomes U+FFFD.
void append_utf8(std::string& text, char32_t code);

bool is_utf8(std::string_view text);

/// What one U+FFFD stands for.
enum class Replace { EachByte, EachCharacter };

/// Appends the bytes with U+FFFD for those that are not UTF-8. Returns whether there were any.
bool append_repaired(std::string& text, std::string_view bytes, Replace unit);

}  // namespace plait::bpe
