// Cutting a text at its added tokens, and at the matches of a pre-tokenizer. Texts are UTF-8.
#pragma once

#include <plait/op/parallel.h>

#include <bitset>
#include <span>
#include <string>
#include <vector>

#include "bpe/regex.h"

namespace plait::bpe {

/// A token that is found in a text as it is, before that is split into words.
struct AddedToken {
  std::string content;
  int64_t id;
  bool is_special = true;
  /// Whether it is looked for after the text has been normalised.
  bool is_normalized = false;
  /// It does not count next to a character of a word.
  bool is_single_word = false;
  /// Whether it takes in the white space on that side.
  bool strips_left = false, strips_right = false;

  /// Many files do not call their markers of turns, tools and thoughts special.
  bool is_control() const {
    return is_special || (content.starts_with('<') && content.ends_with('>')) ||
           (content.starts_with('[') && content.ends_with(']'));
  }
};

class AddedTokens {
 public:
  AddedTokens() = default;
  explicit AddedTokens(std::vector<AddedToken> tokens);

  /// Calls visit(piece, token) for each token, and visit(piece, null) for what lies between. The
  /// leftmost token is taken, and of those the longest.
  void split(std::string_view text, bool finds_control_tokens,
             Callback<std::string_view, const AddedToken*> visit) const;
  std::span<const AddedToken> all() const { return tokens_; }

 private:
  const AddedToken* longest_at_start(std::string_view text) const;

  /// Sorted by content.
  std::vector<AddedToken> tokens_;
  std::bitset<256> first_bytes_;
};

/// A pre-tokenizer other than ByteLevel.
struct Split {
  /// What becomes of a match.
  enum Behavior { Isolated, Removed, MergedWithPrevious, MergedWithNext, Contiguous };

  Regex pattern;
  Behavior behavior = Isolated;
  /// Whether what the pattern leaves counts as the matches.
  bool inverts = false;
};

/// Applies each split to the pieces of the one before, and visits the last ones, none of them
/// empty.
void split_in_turn(std::span<const Split> splits, std::string_view text,
                   Callback<std::string_view> visit);

}  // namespace plait::bpe
