#include "bpe/encoder.h"

#include <algorithm>
#include <bit>
#include <queue>
#include <set>

#include "bpe/alphabet.h"
#include "bpe/json_file.h"
#include "bpe/workers.h"

namespace plait::bpe {
namespace {

enum Column { Left, Right, Rank, Joined, Columns };

constexpr int32_t kNone = -1;
constexpr uint32_t kNoRank = UINT32_MAX;
// Scanning is quadratic, but up to this size it beats a heap.
constexpr size_t kMaxScannedBytes = 32;
constexpr uint32_t kMaxKnownWords = 1 << 17;
constexpr int64_t kBytesPerThread = 16 << 10;
constexpr int64_t kRunsPerThread = 16;

// The pair's slot, or else the empty one that it would take. A table from a file may have neither.
std::optional<size_t> slot_of(const int32_t* table, size_t slots, int32_t left, int32_t right) {
  const uint64_t hash = (uint64_t(left) << 32 | uint32_t(right)) * 0x9E3779B97F4A7C15;
  const size_t first = (hash >> 32) * slots >> 32;
  for (size_t probe = 0; probe < slots; ++probe) {
    const size_t slot = (first + probe) & (slots - 1);
    const int32_t* row = table + slot * Columns;
    if (row[Left] == kNone || (row[Left] == left && row[Right] == right)) return slot;
  }
  return std::nullopt;
}

// With ignore_merges, a word that is a token is not merged. That matters only for the few tokens
// that the merges would not make.
std::string with_whole_words(const Vocabulary& vocabulary, const EncodingTables& tables) try {
  if (vocabulary.rules.empty()) return {};
  Json rules = Json::parse(vocabulary.rules);
  if (member(rules, "ignore_merges") != true) return vocabulary.rules;
  std::set<int64_t> added;
  for (const Json& token : member(rules, "added_tokens"))
    added.insert(token.at("id").get<int64_t>());
  Encoder encoder(tables);
  for (int64_t id = 0; id < std::ssize(vocabulary.tokens); ++id) {
    const std::string word = bytes_of(vocabulary.tokens[id]).value_or("");
    if (word.empty() || added.contains(id)) continue;
    Ints merged;
    encoder.append_word(word, merged);
    if (merged != Ints{id}) rules["whole_words"][vocabulary.tokens[id]] = id;
  }
  return shallow(rules).dump();
} catch (const Json::exception& error) {
  fail("the tokenizer's settings are malformed: {}", reason_of(error));
}

}  // namespace

CompiledVocabulary compile(const Vocabulary& vocabulary) {
  const Strings& merges = vocabulary.merges;
  StringTable tokens;
  std::vector<int32_t> ids;
  for (int32_t id = 0; id < std::ssize(vocabulary.tokens); ++id) {
    const std::string& token = vocabulary.tokens[id];
    if (token.empty()) continue;
    require(tokens.insert(token) == ids.size(), "the token '{}' is in the vocabulary twice", token);
    ids.push_back(id);
  }
  const auto id_for = [&](std::string_view token) {
    const std::optional<uint32_t> index = tokens.find(token);
    require(index.has_value(), "the vocabulary lacks '{}', which a merge needs", token);
    return ids[*index];
  };

  const int64_t slots = std::bit_ceil(2 * merges.size() + 1);
  CompiledVocabulary compiled{Tensor(DType::Int32, {kAlphabetSize}),
                              Tensor::uninitialized(DType::Int32, {slots, Columns})};
  for (int byte = 0; byte < kAlphabetSize; ++byte) {
    const std::string token = spelling_of(std::string(1, static_cast<char>(byte)));
    compiled.byte_ids.data<int32_t>()[byte] = tokens.find(token) ? id_for(token) : kNone;
  }

  int32_t* table = compiled.merges.data<int32_t>();
  std::fill_n(table, slots * Columns, kNone);
  for (int32_t rank = 0; rank < std::ssize(merges); ++rank) {
    const std::string& merge = merges[rank];
    const size_t space = merge.find(' ');
    require(space != merge.npos, "a merge needs two tokens and a space between, got '{}'", merge);
    const std::string first = merge.substr(0, space), second = merge.substr(space + 1);
    const int32_t left = id_for(first), right = id_for(second);
    int32_t* row = table + *slot_of(table, slots, left, right) * Columns;
    row[Left] = left;
    row[Right] = right;
    row[Rank] = rank;
    row[Joined] = id_for(first + second);
  }
  compiled.rules = with_whole_words(vocabulary, {compiled.byte_ids, compiled.merges});
  return compiled;
}

Encoder::Encoder(const EncodingTables& tables, const TextOptions& options)
    : rules_(*tables.rules),
      options_(options),
      byte_ids_(tables.byte_ids.data<int32_t>()),
      merges_(tables.merges.data<int32_t>()),
      slots_(tables.merges.dim(0)),
      splitter_(rules_.add_prefix_space) {}

void Encoder::look_up_merge(Symbol& symbol) const {
  symbol.rank = kNoRank;
  if (symbol.next == kNone) return;
  const std::optional<size_t> slot = slot_of(merges_, slots_, symbol.id, symbols_[symbol.next].id);
  if (!slot) return;
  symbol.rank = merges_[*slot * Columns + Rank];  // an empty slot's -1 is kNoRank
  symbol.joined = merges_[*slot * Columns + Joined];
}

void Encoder::join(int32_t position) {
  Symbol& symbol = symbols_[position];
  Symbol& absorbed = symbols_[symbol.next];
  absorbed.rank = kNoRank;
  symbol.id = symbol.joined;
  symbol.next = absorbed.next;
  if (symbol.next != kNone) symbols_[symbol.next].previous = position;
  look_up_merge(symbol);
  if (symbol.previous != kNone) look_up_merge(symbols_[symbol.previous]);
}

void Encoder::merge_by_scanning() {
  while (true) {
    const auto best = std::ranges::min_element(symbols_, {}, &Symbol::rank);
    if (best->rank == kNoRank) return;
    join(best - symbols_.begin());
  }
}

void Encoder::merge_by_heap() {
  // The rank is the high half and the position the low, so that the leftmost wins a tie.
  std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> heap;
  const auto offer = [&](int32_t position) {
    if (position != kNone && symbols_[position].rank != kNoRank)
      heap.push(uint64_t{symbols_[position].rank} << 32 | position);
  };
  for (int32_t position = 0; position < std::ssize(symbols_); ++position) offer(position);
  while (!heap.empty()) {
    const uint32_t rank = heap.top() >> 32, position = heap.top();
    heap.pop();
    if (symbols_[position].rank != rank) continue;
    join(position);
    offer(position);
    offer(symbols_[position].previous);
  }
}

// A symbol for each byte that has a token.
void Encoder::start_with_bytes(std::string_view word) {
  require(word.size() < INT32_MAX, "a word cannot be longer than 2 GiB");
  symbols_.clear();
  bool follows_unknown = false;
  for (const unsigned char byte : word) {
    int32_t id = byte_ids_[byte];
    const bool is_fused = std::exchange(follows_unknown, id == kNone) && rules_.fuses_unknown;
    if (id == kNone && (is_fused || !rules_.unknown_id)) continue;
    if (id == kNone) id = *rules_.unknown_id;
    const auto position = static_cast<int32_t>(symbols_.size());
    symbols_.push_back({.id = id, .previous = position - 1, .next = position + 1});
  }
  if (!symbols_.empty()) symbols_.back().next = kNone;
}

void Encoder::append_word(std::string_view word, Ints& ids) {
  if (!rules_.whole_word_ids.empty()) {
    if (const auto index = rules_.whole_words.find(word))
      return ids.push_back(rules_.whole_word_ids[*index]);
  }
  start_with_bytes(word);
  if (symbols_.empty()) return;
  for (Symbol& symbol : symbols_) look_up_merge(symbol);
  word.size() <= kMaxScannedBytes ? merge_by_scanning() : merge_by_heap();
  for (int32_t i = 0; i != kNone; i = symbols_[i].next) ids.push_back(symbols_[i].id);
}

void Encoder::append_known_word(std::string_view word, Ints& ids) {
  const int32_t first = byte_ids_[static_cast<uint8_t>(word[0])];
  if (word.size() == 1 && first != kNone) return ids.push_back(first);
  if (word.size() > kMaxScannedBytes) return append_word(word, ids);
  if (known_words_.size() == kMaxKnownWords) {
    known_words_ = {};
    known_ids_.clear();
    known_starts_.resize(1);
  }
  const uint32_t index = known_words_.insert(word);
  if (index + 1 < known_starts_.size()) {
    for (uint32_t i = known_starts_[index]; i < known_starts_[index + 1]; ++i)
      ids.push_back(known_ids_[i]);
    return;
  }
  const size_t before = ids.size();
  append_word(word, ids);
  known_ids_.insert(known_ids_.end(), ids.begin() + before, ids.end());
  known_starts_.push_back(known_ids_.size());
}

// A control token may be one that the merges make too. In plain text its bytes stay apart.
void Encoder::append_checked_word(std::string_view word, Ints& ids) {
  const auto before = std::ssize(ids);
  append_known_word(word, ids);
  const auto is_control = [&](int64_t id) {
    return std::ranges::binary_search(rules_.control_ids, id);
  };
  if (options_.control_tokens || std::none_of(ids.begin() + before, ids.end(), is_control)) return;
  ids.resize(before);
  for (const unsigned char byte : word) {
    if (byte_ids_[byte] != kNone && !is_control(byte_ids_[byte])) ids.push_back(byte_ids_[byte]);
  }
}

// The ByteLevel pre-tokenizer, and those after it.
void Encoder::append_piece(std::string_view piece, Ints& ids) {
  const auto append = [&](std::string_view word) {
    if (rules_.splits_of_spellings.empty()) return append_checked_word(word, ids);
    split_in_turn(rules_.splits_of_spellings, spelling_of(word), [&](std::string_view spelling) {
      append_checked_word(bytes_of(spelling).value(), ids);
    });
  };
  if (rules_.uses_gpt2_pattern) {
    splitter_.split(piece, append);
  } else if (rules_.add_prefix_space && piece[0] != ' ') {
    append(message(" {}", piece));
  } else {
    append(piece);
  }
}

void Encoder::append_normalized_text(std::string_view text, Ints& ids) {
  rules_.normalized_tokens.split(
      text, options_.control_tokens, [&](std::string_view part, const AddedToken* token) {
        if (token) return ids.push_back(token->id);
        split_in_turn(rules_.splits, part,
                      [&](std::string_view piece) { append_piece(piece, ids); });
      });
}

void Encoder::append_text(std::string_view text, Ints& ids) {
  std::string repaired;
  if (!is_utf8(text)) {
    append_repaired(repaired, text, Replace::EachByte);
    text = repaired;
  }
  const auto append_all = [&](const Ints& more) {
    if (options_.add_special_tokens) ids.insert(ids.end(), more.begin(), more.end());
  };
  append_all(rules_.leading_ids);
  rules_.raw_tokens.split(text, options_.control_tokens,
                          [&](std::string_view part, const AddedToken* token) {
                            if (token) return ids.push_back(token->id);
                            if (rules_.normal_forms.empty())
                              return append_normalized_text(part, ids);
                            append_normalized_text(rules_.normalized(part), ids);
                          });
  append_all(rules_.trailing_ids);
}

std::vector<Ints> encode_all(const EncodingTables& tables, std::span<const std::string> texts,
                             const TextOptions& options) {
  int64_t bytes = 0;
  for (const std::string& text : texts) bytes += text.size();
  const int64_t worthwhile = std::min(bytes / kBytesPerThread, std::ssize(texts));
  const int workers = worthwhile < 2 ? 1 : std::min<int64_t>(worthwhile, thread_limit());
  std::vector<std::unique_ptr<Encoder>> encoders(workers);
  std::vector<Ints> rows(texts.size());
  const int64_t run = texts.size() / (kRunsPerThread * workers) + 1;
  share_out(workers, texts.size(), run, [&](int worker, int64_t begin, int64_t end) {
    if (!encoders[worker]) encoders[worker] = std::make_unique<Encoder>(tables, options);
    Ints ids;
    for (int64_t i = begin; i < end; ++i) {
      ids.clear();
      encoders[worker]->append_text(texts[i], ids);
      rows[i] = ids;
    }
  });
  return rows;
}

std::string token_bytes(const Strings& tokens, int64_t id) {
  require(id >= 0 && id < std::ssize(tokens), "the id {} is outside a vocabulary of {} tokens", id,
          tokens.size());
  // An added token need not be spelled in the alphabet.
  return bytes_of(tokens[id]).value_or(tokens[id]);
}

std::string decode(const Strings& tokens, std::span<const int64_t> ids, bool add_prefix_space) {
  std::string bytes;
  for (const int64_t id : ids) bytes += token_bytes(tokens, id);
  std::string text;
  append_repaired(text, add_prefix_space ? without_leading_space(bytes) : bytes,
                  Replace::EachCharacter);
  return text;
}

}  // namespace plait::bpe
