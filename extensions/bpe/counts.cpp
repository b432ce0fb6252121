#include "bpe/counts.h"

#include <algorithm>
#include <numeric>

#include "bpe/alphabet.h"
#include "bpe/corpus.h"
#include "bpe/progress.h"
#include "bpe/words.h"
#include "bpe/workers.h"

namespace plait::bpe {
namespace {

// A thread's own tally is handed in at this size, so memory does not multiply with the threads.
constexpr uint32_t kMaxOwnWords = 1 << 17;

struct alignas(64) Counter {
  WordSplitter splitter{true};
  Tally tally;
  int64_t repaired_documents = 0;
};

void hand_in(Tally& own, Tally& total) {
  for (uint32_t i = 0; i < own.strings.size(); ++i) total.add(own.strings[i], own.counts[i]);
  own = {};
}

Tally tally_words(CorpusReader& reader, int threads, const Progress& progress) {
  std::vector<Counter> counters(worker_count(threads));
  Tally total;
  std::mutex total_mutex;
  run_workers(counters.size(), [&](int worker) {
    Counter& own = counters[worker];
    const std::optional<double> fraction = reader.read_piece([&](std::string_view document) {
      const auto count = [&](std::string_view word) { own.tally.add(word, 1); };
      own.repaired_documents += own.splitter.split(document, count);
    });
    if (!fraction || own.tally.strings.size() >= kMaxOwnWords) {
      const std::lock_guard lock(total_mutex);
      hand_in(own.tally, total);
    }
    if (fraction && worker == 0) report(progress, "counting words", *fraction);
    return fraction.has_value();
  });
  int64_t repaired = 0;
  for (const Counter& counter : counters) repaired += counter.repaired_documents;
  if (repaired > 0)
    report_outcome(progress, "bytes that are not UTF-8 became U+FFFD in {} documents", repaired);
  return total;
}

WordCounts sorted(const Tally& tally) {
  // The first eight ids settle most ties, without a visit to the word.
  struct Key {
    int64_t count;
    uint64_t first_ids;
    uint32_t index;
  };
  std::vector<Key> keys(tally.strings.size());
  for (uint32_t i = 0; i < keys.size(); ++i) {
    const std::string_view word = tally.strings[i];
    uint64_t ids = 0;
    for (size_t k = 0; k < sizeof(ids); ++k)
      ids = ids << 8 | (k < word.size() ? id_of(word[k]) : 0);
    keys[i] = {tally.counts[i], ids, i};
  }
  std::ranges::sort(keys, [&](const Key& a, const Key& b) {
    if (a.count != b.count) return a.count > b.count;
    if (a.first_ids != b.first_ids) return a.first_ids < b.first_ids;
    return std::ranges::lexicographical_compare(tally.strings[a.index], tally.strings[b.index], {},
                                                id_of, id_of);
  });
  WordCounts counts;
  for (const Key& key : keys) {
    counts.words.push_back(tally.strings[key.index]);
    counts.counts.push_back(key.count);
  }
  return counts;
}

WordCounts count_files(const Corpus& corpus, std::vector<CorpusFile> files, int threads,
                       const Progress& progress) {
  CorpusReader reader(corpus, std::move(files));
  WordCounts counts = sorted(tally_words(reader, threads, progress));
  if (const int64_t rows = reader.rows_without_column(); rows > 0)
    report_outcome(progress, "left out {} rows that lack the column '{}'", rows, corpus.column);
  require(counts.words.size() > 0, "the corpus '{}' holds no text", corpus.path);
  report_outcome(progress, "counted {} words, {} of them distinct",
                 std::reduce(counts.counts.begin(), counts.counts.end()), counts.words.size());
  return counts;
}

std::string text_of(const WordCounts& counts) {
  std::string text;
  for (uint32_t i = 0; i < counts.words.size(); ++i) {
    text.append(spelling_of(counts.words[i])).append(" ");
    text.append(std::to_string(counts.counts[i])).append("\n");
  }
  return text;
}

std::optional<WordCounts> reuse(const Cache& cache, const std::string& source,
                                const Progress& progress) {
  const std::optional<std::string> text = cache.read(Cache::kCounts, source);
  if (!text) return std::nullopt;
  report_outcome(progress, "using the cached word counts");
  return parse_counts(*text);
}

}  // namespace

WordCounts count_words(const Corpus& corpus, int threads, const Progress& progress) {
  return count_files(corpus, list_files(corpus, progress), threads, progress);
}

WordCounts cached_counts(const Corpus& corpus, const Cache& cache, int threads,
                         const Progress& progress) {
  const std::string origin =
      message("corpus {} ", digest_of(full_path(corpus.path) + '\0' + corpus.column));
  // A corpus may be deleted once it has been counted.
  if (const std::string last = cache.source_of(Cache::kCounts);
      !exists(corpus.path) && last.starts_with(origin)) {
    report_outcome(progress, "the corpus '{}' is gone", corpus.path);
    if (auto counts = reuse(cache, last, progress)) return std::move(*counts);
  }

  std::vector<CorpusFile> files = list_files(corpus, progress);
  std::string stamps;
  bool has_pipe = false;
  for (const CorpusFile& file : files) {
    cache.require_spared(file.path);
    stamps += file.stamp + '\0';
    has_pipe |= file.stamp.empty();
  }
  const std::string source = origin + "files " + digest_of(stamps);
  if (auto counts = has_pipe ? std::nullopt : reuse(cache, source, progress))
    return std::move(*counts);
  if (!cache.source_of(Cache::kCounts).empty())
    report_outcome(progress, "the cached word counts are stale, and will be rebuilt");

  make_folder(cache.folder());
  WordCounts counts = count_files(corpus, std::move(files), threads, progress);
  std::vector<File> written;
  written.push_back({std::string(Cache::kCounts), text_of(counts)});
  counts.digest = digest_of(written[0].text);
  cache.write(written, source);
  return counts;
}

WordCounts parse_counts(std::string_view text) {
  WordCounts counts{.digest = digest_of(text)};
  for_each_line(text, [&](std::string_view line, int64_t number) {
    const std::optional<std::string> word = bytes_of(take_field(line, ' '));
    const std::optional<int64_t> count = parse_count(line);
    require(word && !word->empty() && count, "{}, line {}: needs a word and its count",
            Cache::kCounts, number);
    counts.words.push_back(*word);
    counts.counts.push_back(*count);
  });
  return counts;
}

}  // namespace plait::bpe
