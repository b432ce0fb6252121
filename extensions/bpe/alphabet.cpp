#include "bpe/alphabet.h"

#include <utf8.h>

namespace plait::bpe {
namespace {

constexpr int kFirstInvisibleId = kIdOfByte[0];
constexpr char32_t kFirstStandIn = 0x100;

}  // namespace

std::string spelling_of(std::string_view bytes) {
  std::string spelling;
  for (const unsigned char byte : bytes) {
    const char32_t stand_in = kFirstStandIn + kIdOfByte[byte] - kFirstInvisibleId;
    utf8::append(is_visible(byte) ? byte : stand_in, spelling);
  }
  return spelling;
}

std::optional<std::string> bytes_of(std::string_view spelling) try {
  std::string bytes;
  for (auto next = spelling.begin(); next != spelling.end();) {
    const char32_t code = utf8::next(next, spelling.end());
    const char32_t id = code - kFirstStandIn + kFirstInvisibleId;
    if (is_visible(code)) {
      bytes.push_back(static_cast<char>(code));
    } else if (code >= kFirstStandIn && id < kAlphabetSize) {
      bytes.push_back(static_cast<char>(kByteOfId[id]));
    } else {
      return std::nullopt;
    }
  }
  return bytes;
} catch (const utf8::exception&) {
  return std::nullopt;
}

// The alphabet has no control characters, so only these two need an escape.
std::string json_string(std::string_view spelling) {
  std::string text = "\"";
  for (const char letter : spelling) {
    if (letter == '"' || letter == '\\') text.push_back('\\');
    text.push_back(letter);
  }
  return text + '"';
}

}  // namespace plait::bpe
