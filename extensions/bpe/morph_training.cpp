#include "bpe/morph_training.h"

#include <algorithm>
#include <array>
#include <random>
#include <utility>

#include "bpe/progress.h"
#include "bpe/words.h"

namespace plait::bpe {
namespace {

// Optimising a string takes between the square and the cube of its size.
constexpr size_t kMaxTrainedWordSize = 100;
// For each unit of the words' weight.
constexpr double kMinGainOfEpoch = 0.005;
constexpr size_t kWordsPerEpochReport = 4096;

/// A table of strings that all words share. A string is either a morph or split in two.
class SplitTable {
 public:
  SplitTable(const Tally& words, const Lexicon& known, double corpus_weight);

  void optimize(std::string_view text);
  double cost() const { return cost_of(terms_, known_logs_); }
  int64_t word_weight() const { return terms_.words; }
  MorphModel model() const;

 private:
  struct Entry {
    /// At 0, the string counts as absent.
    int64_t count = 0;
    /// 0 for a morph.
    uint32_t split = 0;
    /// Part of a known segmentation, and so never optimised.
    bool is_fixed = false;
    /// For a morph, how often the known segmentations use it.
    int64_t known_count = 0;
  };

  /// What a trial would do to a morph.
  struct Gain {
    std::string_view morph;
    /// Null for a new one.
    const Entry* entry;
    int64_t count;
  };

  Entry& entry_of(std::string_view text);
  void fix(const Lexicon& known);
  void add(std::string_view text, int64_t count);
  void gather_gains(std::string_view text, int64_t count);
  double cost_with_split(std::string_view text, uint32_t split, int64_t count);
  double cost_of(const CostTerms& terms, double known_logs) const;

  const double corpus_weight_;
  StringTable strings_;
  std::vector<Entry> entries_;
  std::array<int64_t, 256> letters_{};
  CostTerms terms_;

  int64_t known_words_ = 0;
  int64_t known_morphs_ = 0;
  /// Σ known_count ln count.
  double known_logs_ = 0;

  // Scratch space of the trials.
  std::vector<Gain> gains_;
  std::array<int64_t, 256> added_letters_{};
};

SplitTable::SplitTable(const Tally& words, const Lexicon& known, double corpus_weight)
    : corpus_weight_(corpus_weight) {
  fix(known);
  for (uint32_t i = 0; i < words.strings.size(); ++i) {
    const bool was_added_once = known.words.find(words.strings[i]).has_value();
    add(words.strings[i], words.counts[i] - was_added_once);
    terms_.words += words.counts[i] - was_added_once;
  }
}

SplitTable::Entry& SplitTable::entry_of(std::string_view text) {
  const uint32_t index = strings_.insert(text);
  entries_.resize(strings_.size());
  return entries_[index];
}

// A known word is split into its first morph and the rest, and so on. Where two segmentations
// disagree about a string, a morph comes before a word, and a word before the rest of another.
void SplitTable::fix(const Lexicon& known) {
  const auto fix_split = [&](std::string_view text, uint32_t split) {
    if (Entry& entry = entry_of(text); !entry.is_fixed) entry = {.split = split, .is_fixed = true};
  };
  enum Part { Morph, Word, Rest };
  for (const Part part : {Morph, Word, Rest}) {
    for (uint32_t i = 0; i < known.words.size(); ++i) {
      const std::string_view word = known.words[i];
      const Cuts& cuts = known.cuts[i];
      for (size_t k = 0; k <= cuts.size(); ++k) {
        const uint32_t start = k > 0 ? cuts[k - 1] : 0;
        const uint32_t size = (k < cuts.size() ? cuts[k] : word.size()) - start;
        if (part == Morph) {
          fix_split(word.substr(start, size), 0);
        } else if (k < cuts.size() && part == (k == 0 ? Word : Rest)) {
          fix_split(word.substr(start), size);
        }
      }
    }
  }
  for (uint32_t i = 0; i < known.words.size(); ++i) add(known.words[i], 1);

  terms_.words = known_words_ = known.words.size();
  known_morphs_ = terms_.morphs;
  known_logs_ = terms_.morph_logs;
  for (Entry& entry : entries_) {
    if (entry.count == 0) entry = {};
    if (!entry.split) entry.known_count = entry.count;
  }
}

void SplitTable::add(std::string_view text, int64_t count) {
  Entry& entry = entry_of(text);
  const Entry before = entry;
  const int64_t after = entry.count += count;
  if (after == 0) entry = {};
  if (before.split) {
    add(text.substr(0, before.split), count);
    add(text.substr(before.split), count);
    return;
  }
  terms_.change_morph(before.count, after);
  if (before.known_count) known_logs_ += before.known_count * std::log(1.0 * after / before.count);
  if (const int change = (after > 0) - (before.count > 0)) {
    for (const unsigned char letter : text) {
      terms_.change_letter(letters_[letter], letters_[letter] + change);
      letters_[letter] += change;
    }
  }
}

void SplitTable::gather_gains(std::string_view text, int64_t count) {
  const std::optional<uint32_t> index = strings_.find(text);
  const Entry* entry = index && entries_[*index].count > 0 ? &entries_[*index] : nullptr;
  if (entry && entry->split) {
    gather_gains(text.substr(0, entry->split), count);
    gather_gains(text.substr(entry->split), count);
  } else if (const auto same = std::ranges::find(gains_, text, &Gain::morph);
             same != gains_.end()) {
    same->count += count;
  } else {
    gains_.push_back({text, entry, count});
  }
}

// A trial changes nothing in the table, so there is nothing to undo, and no rounding to pile up.
double SplitTable::cost_with_split(std::string_view text, uint32_t split, int64_t count) {
  gains_.clear();
  if (split) gather_gains(text.substr(0, split), count);
  gather_gains(text.substr(split), count);

  CostTerms terms = terms_;
  double known_logs = known_logs_;
  for (const Gain& gain : gains_) {
    const int64_t before = gain.entry ? gain.entry->count : 0;
    terms.change_morph(before, before + gain.count);
    if (!gain.entry) {
      for (const unsigned char letter : gain.morph) ++added_letters_[letter];
    } else if (gain.entry->known_count) {
      known_logs += gain.entry->known_count * std::log1p(1.0 * gain.count / before);
    }
  }
  for (const unsigned char letter : text) {
    if (const int64_t added = std::exchange(added_letters_[letter], 0))
      terms.change_letter(letters_[letter], letters_[letter] + added);
  }
  return cost_of(terms, known_logs);
}

// The known words are coded once more, weighted to count for as much as all the words together.
// That draws other words to their morphs.
double SplitTable::cost_of(const CostTerms& terms, double known_logs) const {
  const double cost = terms.cost(corpus_weight_);
  if (known_words_ == 0) return cost;
  const double known_cost = (known_morphs_ + known_words_) * std::log(terms.morphs + terms.words) -
                            known_words_ * std::log(terms.words) - known_logs;
  return cost + corpus_weight_ * terms.words / known_words_ * known_cost;
}

void SplitTable::optimize(std::string_view text) {
  const Entry entry = entry_of(text);
  if (text.size() == 1 || entry.is_fixed) return;
  add(text, -entry.count);
  uint32_t best = 0;
  double best_cost = INFINITY;
  for (uint32_t split = 0; split < text.size(); ++split) {
    const double cost = cost_with_split(text, split, entry.count);
    if (cost > best_cost) continue;
    best = split;
    best_cost = cost;
  }
  entry_of(text).split = best;
  add(text, entry.count);
  if (best == 0) return;
  const std::string_view left = text.substr(0, best), right = text.substr(best);
  optimize(left);
  if (right != left) optimize(right);
}

MorphModel SplitTable::model() const {
  // By falling count, and then by their bytes.
  std::vector<std::pair<int64_t, std::string_view>> order;
  for (uint32_t i = 0; i < strings_.size(); ++i) {
    const Entry& entry = entries_[i];
    if (entry.count > 0 && !entry.split) order.emplace_back(-entry.count, strings_[i]);
  }
  std::ranges::sort(order);
  Tally morphs;
  for (const auto& [negated_count, morph] : order) morphs.add(morph, -negated_count);
  return {std::move(morphs), terms_.words};
}

Tally training_words(const WordCounts& counts, bool use_counts) {
  Tally words;
  for (uint32_t i = 0; i < counts.words.size(); ++i) {
    const std::string_view word = without_leading_space(counts.words[i]);
    if (!word.empty() && word.size() <= kMaxTrainedWordSize) words.add(word, counts.counts[i]);
  }
  require(words.strings.size() > 0, "the corpus has no word of 1 to {} bytes", kMaxTrainedWordSize);
  if (!use_counts) std::ranges::fill(words.counts, 1);
  return words;
}

}  // namespace

MorphModel learn_morphs(const WordCounts& counts, const Lexicon& known,
                        const MorfessorOptions& options) {
  for (uint32_t i = 0; i < known.words.size(); ++i) {
    require(known.words[i].size() <= kMaxTrainedWordSize,
            "a known word can have at most {} bytes, got {}", kMaxTrainedWordSize,
            known.words[i].size());
  }
  const Tally words = training_words(counts, options.use_counts);
  SplitTable table(words, known, options.corpus_weight);
  std::vector<std::string_view> order;
  for (uint32_t i = 0; i < words.strings.size(); ++i) order.push_back(words.strings[i]);
  std::mt19937_64 random(options.seed);

  for (int epoch = 1;; ++epoch) {
    const double cost_before = table.cost();
    const std::string activity = message("epoch {}", epoch);
    for (size_t i = 0; i < order.size(); ++i) {
      if (i % kWordsPerEpochReport == 0) report(options.progress, activity, 1.0 * i / order.size());
      // Unlike std::shuffle, this gives the same order with every standard library.
      std::swap(order[i], order[i + random() % (order.size() - i)]);
      table.optimize(order[i]);
    }
    report_outcome(options.progress, "{}: the cost is {}", activity, std::llround(table.cost()));
    const bool gained = cost_before - table.cost() > kMinGainOfEpoch * table.word_weight();
    if (epoch > 1 && !gained) return table.model();
  }
}

}  // namespace plait::bpe
