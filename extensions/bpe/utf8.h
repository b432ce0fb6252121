// What the tokenizer needs of UTF-8 beyond utfcpp: repairs that match those of other tokenizers.
#pragma once

#include <string>
#include <string_view>

namespace plait::bpe {

constexpr char32_t kReplacementCharacter = 0xFFFD;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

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
