// The pipeline: count, segment, and for each alpha merge and save.
#include <plait/bpe.h>

#include <cmath>

#include "bpe/alphabet.h"
#include "bpe/merging.h"
#include "bpe/progress.h"
#include "bpe/vocabulary.h"

namespace plait::bpe {
namespace {

// Without repeats, in the order given.
std::vector<Weighting> weightings_of(const TrainOptions& options) {
  require(!options.alphas.empty(), "needs at least one alpha");
  std::vector<Weighting> weightings;
  for (const double alpha : options.alphas) {
    require(alpha >= 0 && alpha <= 1, "alpha must be from 0 to 1, got {}", alpha);
    const int scaled = std::lround(alpha * kAlphaScale);
    require(scaled == 0 || !options.lexicon.empty() || !options.morfessor.empty(),
            "alpha {} needs a segmenter: a lexicon or a Morfessor model", alpha);
    if (std::ranges::count(weightings, scaled, &Weighting::alpha) == 0)
      weightings.push_back({scaled, options.invert});
  }
  return weightings;
}

Segmenter segmenter_of(const TrainOptions& options) {
  require(options.lexicon.empty() || options.morfessor.empty(),
          "needs either a lexicon or a Morfessor model, not both");
  if (!options.lexicon.empty()) return load_lexicon_segmenter(options.lexicon);
  if (!options.morfessor.empty()) return load_morfessor_segmenter(options.morfessor);
  return {};
}

// Alpha in per cent: "m050", "mi100", or for 0.125 "m012.5".
std::string folder_name(Weighting weighting) {
  const int alpha = weighting.alpha;
  const std::string name = message("{}{}{}{}", std::string(weighting.invert ? "mi" : "m"),
                                   alpha / 1000, alpha / 100 % 10, alpha / 10 % 10);
  return alpha % 10 == 0 ? name : message("{}.{}", name, alpha % 10);
}

Vocabulary vocabulary_of(const std::vector<Merge>& merges) {
  Vocabulary vocabulary;
  Strings& tokens = vocabulary.tokens;
  for (const char byte : kByteOfId) tokens.push_back(spelling_of({&byte, 1}));
  for (const Merge& merge : merges) {
    vocabulary.merges.push_back(tokens[merge.left] + ' ' + tokens[merge.right]);
    tokens.push_back(tokens[merge.left] + tokens[merge.right]);
  }
  return vocabulary;
}

bool is_finished(const Cache& cache, const std::string& name, const std::string& source) {
  return std::ranges::all_of(kVocabularyFiles, [&](std::string_view file) {
    return cache.read(path_in(name, file), source).has_value();
  });
}

void save(const Vocabulary& vocabulary, const Cache& cache, const std::string& name,
          const std::string& source) {
  auto texts = file_texts(vocabulary);
  std::vector<File> files;
  for (size_t i = 0; i < texts.size(); ++i)
    files.push_back({path_in(name, kVocabularyFiles[i]), std::move(texts[i])});
  cache.write(files, source);
}

}  // namespace

std::vector<std::string> train(const Corpus& corpus, const std::string& out,
                               const TrainOptions& options) {
  require(!out.empty(), "needs a folder to write to");
  require(options.vocab_size >= kAlphabetSize,
          "the vocabulary's size must be at least {}, for the bytes, got {}", kAlphabetSize,
          options.vocab_size);
  const std::vector<Weighting> weightings = weightings_of(options);
  const Segmenter segmenter = segmenter_of(options);
  const Progress& progress = options.progress;
  const Cache cache(out);
  cache.require_spared(options.lexicon.empty() ? options.morfessor : options.lexicon);
  const WordCounts counts = cached_counts(corpus, cache, options.threads, progress);

  MorphStarts starts;
  Strings folders;
  for (const Weighting weighting : weightings) {
    const std::string name = folder_name(weighting);
    folders.push_back(path_in(out, name));
    std::string source = message("counts {} size {}", counts.digest, options.vocab_size);
    if (weighting.alpha > 0) source += ' ' + segmenter.source;
    if (is_finished(cache, name, source)) {
      report_outcome(progress, "{} is up to date", name);
      continue;
    }
    if (weighting.alpha > 0 && starts.empty())
      starts = cached_segmentations(counts, segmenter, cache, options.threads, progress);

    const int64_t wanted = options.vocab_size - kAlphabetSize;
    const std::vector<Merge> merges =
        learn_merges(counts, starts, weighting, wanted,
                     [&](double fraction) { report(progress, "merging for " + name, fraction); });
    save(vocabulary_of(merges), cache, name, source);
    const std::string_view remark = std::ssize(merges) < wanted ? "; no other pair weighs 1" : "";
    report_outcome(progress, "{} has {} tokens{}", name, kAlphabetSize + merges.size(), remark);
  }
  return folders;
}

}  // namespace plait::bpe
