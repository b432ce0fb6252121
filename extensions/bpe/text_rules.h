// All that a tokenizer.json does to a text besides merging, in the order that it does it.
#pragma once

#include <plait/attributes.h>

#include "bpe/splitting.h"
#include "bpe/string_table.h"

namespace plait::bpe {

struct TextRules {
  /// GPT-2's pattern, and nothing else.
  TextRules() = default;
  /// From Vocabulary::rules. Throws, with its name, at any part that plait lacks.
  TextRules(std::string_view json, bool add_prefix_space, std::vector<AddedToken> more_tokens = {});

  std::string normalized(std::string_view text) const;

  AddedTokens raw_tokens;
  /// utf8proc's options for each of Unicode's normal forms in turn.
  std::vector<int> normal_forms;
  AddedTokens normalized_tokens;

  std::vector<Split> splits;
  bool add_prefix_space = true;
  bool uses_gpt2_pattern = true;
  /// Those after ByteLevel see a word's spelling.
  std::vector<Split> splits_of_spellings;

  /// Words that are one token, though the merges would not make it, and the ids of those.
  StringTable whole_words;
  Ints whole_word_ids;
  /// For a byte that has no token. Without one, the byte is dropped.
  std::optional<int32_t> unknown_id;
  bool fuses_unknown = false;

  /// What the post-processor puts before and after a text's ids.
  Ints leading_ids, trailing_ids;

  /// Those of both kinds of added tokens that steer a model, and their ids, sorted.
  AddedTokens control_tokens;
  Ints control_ids;
};

}  // namespace plait::bpe
