// The public face of Morfessor.
#include <plait/atomic_file.h>
#include <plait/bpe.h>

#include "bpe/alphabet.h"
#include "bpe/morph_file.h"
#include "bpe/morph_training.h"
#include "bpe/text_reader.h"

namespace plait::bpe {

Morfessor::Morfessor(const std::string& path)
    : model_(std::make_shared<MorphModel>(parse_morph_model(read_text(path), path))) {}

Segmentation Morfessor::segment(std::string_view word) const {
  const std::string bytes = is_spelled_word(word) ? *bytes_of(word) : std::string(word);
  BestPath path = model_->segment(bytes);
  Segmentation result{.cost = path.cost, .accepted = path.accepted};
  if (!bytes.empty()) path.cuts.push_back(bytes.size());
  uint32_t start = 0;
  for (const uint32_t end : path.cuts) {
    result.morphs.push_back(spelling_of(std::string_view(bytes).substr(start, end - start)));
    start = end;
  }
  return result;
}

int64_t Morfessor::size() const {
  return model_->terms().distinct_morphs;
}

double Morfessor::cost(double corpus_weight) const {
  return model_->terms().cost(corpus_weight);
}

void Morfessor::save(const std::string& path) const {
  write_atomically(path, text_of(*model_));
}

Morfessor train_morfessor(const Corpus& corpus, const MorfessorOptions& options) {
  require(options.corpus_weight > 0 && std::isfinite(options.corpus_weight),
          "the corpus weight must be a number above 0, got {}", options.corpus_weight);
  const Lexicon known = options.lexicon.empty()
                            ? Lexicon()
                            : parse_lexicon(read_text(options.lexicon), options.lexicon);
  if (!options.cache.empty()) Cache(options.cache).require_spared(options.lexicon);
  const WordCounts counts =
      options.cache.empty()
          ? count_words(corpus, options.threads, options.progress)
          : cached_counts(corpus, Cache(options.cache), options.threads, options.progress);
  return Morfessor(std::make_shared<MorphModel>(learn_morphs(counts, known, options)));
}

}  // namespace plait::bpe
