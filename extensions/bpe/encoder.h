// From text to ids, and back.
#pragma once

#include <plait/attributes.h>
#include <plait/bpe.h>

#include <span>

#include "bpe/string_table.h"
#include "bpe/text_rules.h"
#include "bpe/vocabulary.h"
#include "bpe/words.h"

namespace plait::bpe {

/// A vocabulary for looking up. It has the types of attributes, so that a node can hold it.
struct CompiledVocabulary {
  /// int32[256]: the id of each byte, or -1.
  Tensor byte_ids;
  /// int32[a power of two, 4]: a hash table of (left, right, rank, joined), with -1 where empty.
  Tensor merges;
  /// Vocabulary::rules, with `whole_words` for ignore_merges.
  std::string rules;
};

/// Checks that the tokens and the merges agree.
CompiledVocabulary compile(const Vocabulary& vocabulary);

struct EncodingTables {
  Tensor byte_ids;
  Tensor merges;
  std::shared_ptr<const TextRules> rules = std::make_shared<TextRules>();
};

/// For one thread. It remembers the words that it has met.
class Encoder {
 public:
  explicit Encoder(const EncodingTables& tables, const TextOptions& options = {});

  void append_text(std::string_view text, Ints& ids);
  /// For a word that has been split off already.
  void append_word(std::string_view word, Ints& ids);

 private:
  /// A token of the word in hand, and its merge with the next.
  struct Symbol {
    int32_t id;
    uint32_t rank;
    int32_t joined;
    int32_t previous;
    int32_t next;
  };

  void append_normalized_text(std::string_view text, Ints& ids);
  void append_piece(std::string_view piece, Ints& ids);
  void append_checked_word(std::string_view word, Ints& ids);
  void append_known_word(std::string_view word, Ints& ids);
  void start_with_bytes(std::string_view word);
  void look_up_merge(Symbol& symbol) const;
  void join(int32_t position);
  void merge_by_scanning();
  void merge_by_heap();

  const TextRules& rules_;
  const TextOptions options_;
  const int32_t* byte_ids_;
  const int32_t* merges_;
  const size_t slots_;
  WordSplitter splitter_;
  std::vector<Symbol> symbols_;

  StringTable known_words_;
  /// The ids of known word i are those from known_starts_[i] to known_starts_[i + 1].
  std::vector<int32_t> known_ids_;
  std::vector<uint32_t> known_starts_ = {0};
};

/// On as many threads as the texts are worth.
std::vector<Ints> encode_all(const EncodingTables& tables, std::span<const std::string> texts,
                             const TextOptions& options = {});

/// What a token stands for, which need not be whole characters.
std::string token_bytes(const Strings& tokens, int64_t id);
/// With `add_prefix_space`, a space at the start is dropped.
std::string decode(const Strings& tokens, std::span<const int64_t> ids, bool add_prefix_space);

}  // namespace plait::bpe
