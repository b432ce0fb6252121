// The pattern only asks which of four classes a character is in, so it is matched by a loop over a
// table. PCRE2 fills the table, as characters turn up.
#include "bpe/words.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <plait/op/check.h>
#include <utf8.h>

#include <atomic>
#include <cstdint>

namespace plait::bpe {
namespace {

/// The first three are numbered as the groups of kClassPattern.
enum class Class : uint8_t { Unseen, Letter, Number, Space, Other };

// PCRE2's \s would take in U+180E, which Unicode no longer counts as a space.
constexpr std::string_view kClassPattern = R"((\p{L})|(\p{N})|(\p{White_Space}))";

// By code. Threads share it, through atomic_ref.
Class classes[0x110000];

const pcre2_code* compile_class_pattern() {
  int error = 0;
  PCRE2_SIZE offset = 0;
  const pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(kClassPattern.data()),
                                         kClassPattern.size(), PCRE2_UTF, &error, &offset, nullptr);
  require(code != nullptr, "needs PCRE2 10.40 or later, with Unicode");
  return code;
}

[[gnu::noinline]] Class look_up_class(char32_t code) {
  static const pcre2_code* const pattern = compile_class_pattern();
  std::string text;
  append_utf8(text, code);
  pcre2_match_data* match = pcre2_match_data_create_from_pattern(pattern, nullptr);
  const int groups = pcre2_match(pattern, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0,
                                 0, match, nullptr);
  pcre2_match_data_free(match);
  require(groups > 0 || groups == PCRE2_ERROR_NOMATCH, "PCRE2 failed with error {}", groups);
  const Class found = groups > 0 ? static_cast<Class>(groups - 1) : Class::Other;
  std::atomic_ref(classes[code]).store(found, std::memory_order_relaxed);
  return found;
}

Class class_of(char32_t code) {
  const Class known = std::atomic_ref(classes[code]).load(std::memory_order_relaxed);
  return known != Class::Unseen ? known : look_up_class(code);
}

struct Character {
  char32_t code;
  size_t size;
};

[[gnu::always_inline]] inline Character character_at(std::string_view text, size_t position) {
  const char* next = text.data() + position;
  if (const unsigned char byte = *next; byte < 0x80) return {byte, 1};
  const char32_t code = utf8::unchecked::next(next);
  return {code, next - text.data() - position};
}

size_t end_of_run(std::string_view text, size_t position, Class wanted) {
  while (position < text.size()) {
    const Character character = character_at(text, position);
    if (class_of(character.code) != wanted) break;
    position += character.size;
  }
  return position;
}

}  // namespace

size_t first_word_size(std::string_view text) {
  if (text[0] == '\'') {
    for (const std::string_view contraction : {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"}) {
      if (text.starts_with(contraction)) return contraction.size();
    }
  }
  const size_t start = text[0] == ' ' && text.size() > 1 ? 1 : 0;
  const Character first = character_at(text, start);
  const Class kind = class_of(first.code);
  const size_t end = end_of_run(text, start + first.size, kind);
  if (kind != Class::Space || end == text.size()) return end;
  // A run of several spaces leaves its last one to what follows.
  size_t last = end - 1;
  while ((text[last] & 0xC0) == 0x80) --last;
  return last > 0 ? last : end;
}

}  // namespace plait::bpe
