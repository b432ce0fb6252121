#include "bpe/lexicon.h"

#include "bpe/alphabet.h"
#include "bpe/text_reader.h"
#include "bpe/words.h"

namespace plait::bpe {
namespace {

constexpr size_t kMaxQuotedBytes = 60;

std::string_view trimmed(std::string_view text, std::string_view blanks = " ") {
  text = text.substr(0, text.find_last_not_of(blanks) + 1);
  return text.empty() ? text : text.substr(text.find_first_not_of(blanks));
}

// A spreadsheet may put a cell in quotes, and then doubles those within.
std::string unquoted(std::string_view cell) {
  std::string text;
  for (size_t i = 1; i + 1 < cell.size(); i += cell[i] == '"' ? 2 : 1) text.push_back(cell[i]);
  return text;
}

// A word never mixes quotes with letters, so quotes around letters are not its own.
bool is_quoted(std::string_view word) {
  const bool has_quotes = word.size() > 2 && word.starts_with('"') && word.ends_with('"');
  return has_quotes && first_word_size(word) < word.size();
}

struct Entry {
  std::string word;
  Cuts cuts;
};

Entry parse_entry(std::string_view word, std::string_view morphs) {
  const bool is_spelled = is_spelled_word(word);
  Entry entry;
  std::string joined;
  for (std::string_view rest = morphs; !rest.empty();) {
    const std::string_view morph = take_field(rest, ' ');
    if (morph.empty()) continue;
    if (!entry.word.empty()) entry.cuts.push_back(entry.word.size());
    entry.word += is_spelled ? bytes_of(morph).value_or("") : morph;
    joined += morph;
  }
  require(joined == word, "the morphs '{}' do not make up the word '{}'",
          morphs.substr(0, kMaxQuotedBytes), word.substr(0, kMaxQuotedBytes));
  // Only a run of spaces still starts with one after the first is set aside.
  require(!entry.word.starts_with(' ') || first_word_size(' ' + entry.word) > 1,
          "the word '{}' must be listed without its leading Ġ", word.substr(0, kMaxQuotedBytes));
  return entry;
}

// Such as "WORD" and "MORPHS", but not the entry for "words".
bool is_heading(std::string_view word, std::string morphs) {
  std::erase(morphs, ' ');
  const std::string title = ascii_lower(word);
  return (title == "word" || title == "words") && morphs != word;
}

void add_line(Lexicon& lexicon, std::string_view line) {
  require(is_utf8(line), "it is not UTF-8");
  const bool has_tab = line.find('\t') != line.npos;
  if (trimmed(line, " \t").empty() || (line.starts_with('#') && !has_tab)) return;
  require(has_tab, "needs a word, a tab and the word's morphs, got '{}'",
          line.substr(0, kMaxQuotedBytes));
  std::string word(trimmed(take_field(line, '\t'))), morphs(trimmed(take_field(line, '\t')));
  if (is_quoted(word)) {
    word = unquoted(word);
    morphs = unquoted(morphs);
  }
  if (lexicon.cuts.empty() && is_heading(word, morphs)) return;
  require(!word.empty(), "the word is missing");

  Entry entry = parse_entry(word, morphs);
  const uint32_t index = lexicon.words.insert(entry.word);
  if (index == lexicon.cuts.size()) lexicon.cuts.push_back(entry.cuts);
  require(lexicon.cuts[index] == entry.cuts, "the word '{}' was listed before with other morphs",
          word.substr(0, kMaxQuotedBytes));
}

}  // namespace

bool is_spelled_word(std::string_view text) {
  const std::optional<std::string> bytes = bytes_of(text);
  return bytes && !bytes->empty() && is_utf8(*bytes) && first_word_size(*bytes) == bytes->size();
}

Lexicon parse_lexicon(std::string_view text, const std::string& path) {
  Lexicon lexicon;
  for_each_line(text, [&](std::string_view line, int64_t number) {
    try {
      add_line(lexicon, line);
    } catch (const Error& error) {
      fail("'{}', line {}: {}", path, number, std::string(error.what()));
    }
  });
  require(!lexicon.cuts.empty(), "the lexicon '{}' lists no words", path);
  return lexicon;
}

}  // namespace plait::bpe
