// A tokenizer as its files describe it, in the formats of GPT-2 and Hugging Face.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

namespace plait::bpe {

struct Vocabulary {
  /// By id, spelled in the alphabet. An id that has no token has an empty string.
  std::vector<std::string> tokens;
  /// By rank, each "left right".
  std::vector<std::string> merges;
  /// A JSON object, or empty for GPT-2's pattern alone. It has tokenizer.json's added_tokens,
  /// normalizer, pre_tokenizer and post_processor, its model's ignore_merges and fuse_unk, and
  /// unk_id.
  std::string rules;
  bool add_prefix_space = true;
};

constexpr std::string_view kVocabFile = "vocab.json";
constexpr std::string_view kMergesFile = "merges.txt";
constexpr std::string_view kTokenizerFile = "tokenizer.json";
constexpr std::array kVocabularyFiles = {kVocabFile, kMergesFile, kTokenizerFile};

/// The texts of kVocabularyFiles, for a vocabulary without rules.
std::array<std::string, 3> file_texts(const Vocabulary& vocabulary);

bool holds_vocabulary(const std::string& folder);
/// From a tokenizer.json, a vocab.json with merges.txt beside it, or a folder with either.
Vocabulary read_vocabulary(const std::string& path);

}  // namespace plait::bpe
