#include "bpe/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <plait/op/check.h>

#include <array>

namespace plait::bpe {
namespace {

PCRE2_SPTR units_of(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data());
}

std::string reason_for(int error) {
  std::array<char, 256> text{};
  pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(text.data()), text.size());
  return text.data();
}

// The escape at the start of `rest`, with the braces of one such as \p{L}.
std::string_view first_escape(std::string_view rest) {
  const bool has_braces =
      rest.starts_with("\\p{") || rest.starts_with("\\P{") || rest.starts_with("\\x{");
  return rest.substr(0, has_braces ? std::min(rest.find('}'), rest.size()) + 1 : 2);
}

// PCRE2's \s would take in U+180E, and it has no classes within classes.
std::string in_pcre2_dialect(std::string_view pattern) {
  std::string result;
  int classes = 0;
  for (std::string_view rest = pattern; !rest.empty();) {
    std::string_view item = rest[0] == '\\' ? first_escape(rest) : rest.substr(0, 1);
    if (classes > 0 && rest.starts_with("[:") && rest.find(":]") != rest.npos)
      item = rest.substr(0, rest.find(":]") + 2);
    const bool differs = classes > 0 ? rest.starts_with("[^") || rest.starts_with("&&")
                                     : rest.starts_with("}+") || rest.starts_with("(?m");
    require(!differs && item != "\\h" && item != "\\H", "'{}' in the pattern '{}' is not supported",
            rest.substr(0, 2), pattern);
    rest.remove_prefix(item.size());
    if (item == "[" && ++classes > 1) continue;
    if (item == "]" && classes > 0 && --classes > 0) continue;
    result += item == "\\s" ? "\\p{White_Space}" : item == "\\S" ? "\\P{White_Space}" : item;
  }
  return result;
}

}  // namespace

Regex::Regex(std::string_view pattern) {
  const std::string translated = in_pcre2_dialect(pattern);
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(
      units_of(translated), translated.size(),
      PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr);
  if (!code) fail("the pattern '{}' is malformed: {}", pattern, reason_for(error));
  code_ = std::shared_ptr<pcre2_code>(code, pcre2_code_free);
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // If this fails, the pattern is interpreted.
}

Regex Regex::literal(std::string_view text) {
  constexpr std::string_view kOperators = R"(\^$.|?*+()[]{})";
  std::string pattern;
  for (const char letter : text) {
    if (kOperators.find(letter) != kOperators.npos) pattern += '\\';
    pattern += letter;
  }
  return Regex(pattern);
}

std::optional<std::string_view> Regex::find(std::string_view text, size_t start) const {
  thread_local const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const auto search = [&](uint32_t options) {
    return pcre2_match(static_cast<const pcre2_code*>(code_.get()), units_of(text), text.size(),
                       start, PCRE2_NO_UTF_CHECK | options, match.get(), nullptr);
  };
  int result = search(0);
  if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = search(PCRE2_NO_JIT);
  if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (result < 0) fail("the tokenizer's pattern cannot split this text: {}", reason_for(result));
  const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(match.get());
  return text.substr(ends[0], ends[1] - ends[0]);
}

}  // namespace plait::bpe
