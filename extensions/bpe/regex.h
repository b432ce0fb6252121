// The regular expressions of a tokenizer.json, which are written for Oniguruma and run on PCRE2.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace plait::bpe {

/// Any number of threads may use one.
class Regex {
 public:
  /// Throws if the pattern is malformed, or means something that PCRE2 cannot be told.
  explicit Regex(std::string_view pattern);
  /// Matches just this text.
  static Regex literal(std::string_view text);

  /// The first match from `start` on, in a text that is UTF-8.
  std::optional<std::string_view> find(std::string_view text, size_t start = 0) const;

 private:
  std::shared_ptr<void> code_;
};

}  // namespace plait::bpe
