// Scoring tokenizers by how short they make a text, and by how well they cut words into morphs.
#include <plait/bpe.h>

#include <algorithm>

#include "bpe/alphabet.h"
#include "bpe/counts.h"
#include "bpe/encoder.h"
#include "bpe/lexicon.h"
#include "bpe/progress.h"
#include "bpe/text_reader.h"
#include "bpe/vocabulary.h"

namespace plait::bpe {
namespace {

constexpr uint32_t kWordsPerReport = 1 << 14;

Strings tokenizer_folders(const std::string& folder) {
  if (holds_vocabulary(folder)) return {full_path(folder)};
  Strings found;
  for (const std::string& name : names_in(folder)) {
    if (holds_vocabulary(path_in(folder, name))) found.push_back(path_in(folder, name));
  }
  require(!found.empty(), "there is no tokenizer in '{}' or in its folders", folder);
  return found;
}

WordCounts running_words(const std::string& sweep_folder, const Lexicon& lexicon,
                         const EvaluateOptions& options) {
  if (options.corpus) return count_words(*options.corpus, options.threads, options.progress);
  if (const std::string path = path_in(sweep_folder, Cache::kCounts); exists(path))
    return parse_counts(read_text(path));
  report_outcome(options.progress, "with no corpus, tokens per word are those of the lexicon");
  WordCounts counts;
  for (uint32_t i = 0; i < lexicon.words.size(); ++i) {
    counts.words.push_back(message(" {}", lexicon.words[i]));
    counts.counts.push_back(1);
  }
  return counts;
}

double ratio(double part, double whole) {
  return whole > 0 ? part / whole : 0;
}

double tokens_per_word(Encoder& encoder, const WordCounts& counts, const std::string& name,
                       const Progress& progress) {
  double tokens = 0, words = 0;
  Ints ids;
  for (uint32_t i = 0; i < counts.words.size(); ++i) {
    if (i % kWordsPerReport == 0)
      report(progress, "scoring " + name, 1.0 * i / counts.words.size());
    ids.clear();
    encoder.append_word(counts.words[i], ids);
    tokens += 1.0 * counts.counts[i] * ids.size();
    words += counts.counts[i];
  }
  return ratio(tokens, words);
}

// The word is encoded as it stands in running text, after a space. A cut after that space is not
// inside the word, and does not count.
Cuts token_cuts(Encoder& encoder, const Strings& tokens, std::string_view word) {
  Ints ids;
  encoder.append_word(message(" {}", word), ids);
  if (!ids.empty()) ids.pop_back();
  Cuts cuts;
  uint32_t end = 0;
  for (const int64_t id : ids) {
    end += bytes_of(tokens[id]).value_or("").size();
    if (end > 1) cuts.push_back(end - 1);
  }
  return cuts;
}

Evaluation score(const std::string& folder, const Lexicon& lexicon, const WordCounts& counts,
                 const Progress& progress) {
  const Vocabulary vocabulary = read_vocabulary(folder);
  const CompiledVocabulary compiled = compile(vocabulary);
  const EncodingTables tables{compiled.byte_ids, compiled.merges};
  Encoder encoder(tables);

  int64_t made = 0, known = 0, shared = 0;
  for (uint32_t i = 0; i < lexicon.words.size(); ++i) {
    const Cuts cuts = token_cuts(encoder, vocabulary.tokens, lexicon.words[i]);
    made += cuts.size();
    known += lexicon.cuts[i].size();
    for (const uint32_t cut : cuts) shared += std::ranges::binary_search(lexicon.cuts[i], cut);
  }
  return {.name = name_of(folder),
          .vocab_size = std::ssize(vocabulary.tokens),
          .tokens_per_word = tokens_per_word(encoder, counts, name_of(folder), progress),
          .precision = ratio(shared, made),
          .recall = ratio(shared, known),
          .f1 = ratio(2 * shared, made + known)};
}

}  // namespace

std::vector<Evaluation> evaluate(const std::string& folder, const std::string& lexicon_path,
                                 const EvaluateOptions& options) {
  const Strings folders = tokenizer_folders(folder);
  const Lexicon lexicon = parse_lexicon(read_text(lexicon_path), lexicon_path);
  const WordCounts counts = running_words(folder_of(folders[0]), lexicon, options);
  std::vector<Evaluation> results;
  for (const std::string& path : folders)
    results.push_back(score(path, lexicon, counts, options.progress));
  return results;
}

}  // namespace plait::bpe
