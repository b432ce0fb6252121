// TfIdfVectorizer, which counts the n-grams of a pool in each row of tokens.
#include <algorithm>
#include <map>
#include <unordered_map>

#include "ops/op_kit.h"
#include "ops/text/families.h"
#include "ops/text/prepared.h"

namespace plait {
namespace {

constexpr int64_t kNone = -1;

bool pools_strings(const Attributes& attrs) {
  return attrs.has(attr::pool_strings) && !attrs[attr::pool_strings].empty();
}

// Where the pool's 1-grams start, then its 2-grams and so on, and last where it ends.
Ints pool_sections(const Attributes& attrs) {
  Ints bounds = attrs[attr::ngram_counts];
  bounds.push_back(pools_strings(attrs) ? std::ssize(attrs[attr::pool_strings])
                                        : std::ssize(attrs.ints_or(attr::pool_int64s, {})));
  return bounds;
}

// The pool as a tree of prefixes. Strings are numbered, so that every token is an integer.
class NgramPool {
 public:
  explicit NgramPool(const Attributes& attrs) : ngram_at_(1, kNone) {
    Ints tokens = attrs.ints_or(attr::pool_int64s, {});
    if (pools_strings(attrs)) {
      tokens.clear();
      for (const std::string& word : attrs[attr::pool_strings])
        tokens.push_back(numbers_.try_emplace(word, numbers_.size()).first->second);
    }
    const Ints sections = pool_sections(attrs);
    int64_t ngram = 0;
    for (int64_t length = 1; length < std::ssize(sections); ++length) {
      for (int64_t start = sections[length - 1]; start < sections[length]; start += length)
        add(std::span(tokens).subspan(start, length), ngram++);
    }
  }

  Ints tokens_of(const Tensor& x) const {
    if (x.dtype() != DType::String) return to_ints(x);
    Ints tokens;
    for (const std::string& word : x.values<std::string>()) {
      const auto known = numbers_.find(word);
      tokens.push_back(known == numbers_.end() ? kNone : known->second);
    }
    return tokens;
  }

  /// Calls found(length, ngram) for each n-gram that starts the row, taking every step-th token.
  template <class Found>
  void find_prefixes(std::span<const int64_t> row, int64_t step, const Found& found) const {
    int64_t node = 0;
    for (int64_t at = 0, length = 1; at < std::ssize(row); at += step, ++length) {
      const auto child = children_.find({node, row[at]});
      if (child == children_.end()) return;
      node = child->second;
      if (ngram_at_[node] != kNone) found(length, ngram_at_[node]);
    }
  }

 private:
  void add(std::span<const int64_t> tokens, int64_t ngram) {
    int64_t node = 0;
    for (const int64_t token : tokens) {
      const auto [child, is_new] = children_.try_emplace({node, token}, ngram_at_.size());
      if (is_new) ngram_at_.push_back(kNone);
      node = child->second;
    }
    ngram_at_[node] = ngram;
  }

  std::unordered_map<std::string, int64_t> numbers_;
  /// (node, token) -> node. The root is node 0.
  std::map<std::pair<int64_t, int64_t>, int64_t> children_;
  Ints ngram_at_;
};

void check_pool(const Attributes& attrs) {
  const Ints sections = pool_sections(attrs);
  int64_t ngrams = 0;
  for (int64_t length = 1; length < std::ssize(sections); ++length) {
    const int64_t begin = sections[length - 1], end = sections[length];
    require(begin >= 0 && begin <= end && (end - begin) % length == 0,
            "ngram_counts {} do not cut a pool of {} into whole n-grams", attrs[attr::ngram_counts],
            sections.back());
    ngrams += (end - begin) / length;
  }
  const Ints& columns = attrs[attr::ngram_indexes];
  require(ngrams > 0 && std::ssize(columns) == ngrams && std::ranges::min(columns) >= 0,
          "ngram_indexes needs a column, from 0 up, for each of the pool's {} n-grams", ngrams);
  const size_t weights = attrs.has(attr::weights) ? attrs[attr::weights].size() : 0;
  require(weights == 0 || weights == columns.size(),
          "weights needs an entry for each of the pool's {} n-grams, got {}", ngrams, weights);
}

void vectorizer_shape(ShapeContext& c) {
  const Attributes& attrs = c.attrs();
  const std::string& mode = attrs[attr::mode];
  require(mode == "TF" || mode == "IDF" || mode == "TFIDF",
          "mode needs to be TF, IDF or TFIDF, got '{}'", mode);
  const int64_t shortest = attrs[attr::min_gram_length], longest = attrs[attr::max_gram_length];
  require(shortest >= 1 && shortest <= longest, "there are no n-grams of lengths {} to {}",
          shortest, longest);
  require(attrs[attr::max_skip_count] >= 0, "max_skip_count cannot be negative");
  require(pools_strings(attrs) == (c.dtype(0) == DType::String), "tokens of type {} need {}",
          c.dtype(0), c.dtype(0) == DType::String ? "pool_strings" : "pool_int64s");
  check_pool(attrs);
  Dims shape = c.shape(0);
  require(shape.size() == 1 || shape.size() == 2, "needs shape [C] or [N, C], got {}", shape);
  shape.back() = Dim(std::ranges::max(attrs[attr::ngram_indexes])) + 1;
  c.set_shape(0, std::move(shape));
}

// How often each n-gram of the pool is in the row, by its number.
std::map<int64_t, int64_t> count_ngrams(const NgramPool& pool, std::span<const int64_t> row,
                                        const Attributes& attrs) {
  const int64_t shortest = attrs[attr::min_gram_length], longest = attrs[attr::max_gram_length];
  const int64_t max_skip = std::min(attrs[attr::max_skip_count], std::ssize(row));
  std::map<int64_t, int64_t> counts;
  for (int64_t skip = 0; skip <= max_skip; ++skip) {
    for (size_t start = 0; start < row.size(); ++start) {
      pool.find_prefixes(row.subspan(start), skip + 1, [&](int64_t length, int64_t ngram) {
        // A single token is the same n-gram whatever is skipped.
        if (length >= shortest && length <= longest && (length > 1 || skip == 0)) ++counts[ngram];
      });
    }
  }
  return counts;
}

void vectorizer_kernel(KernelContext& c) {
  const Attributes& attrs = c.attrs();
  const auto pool = prepared<NgramPool>(c);
  const Ints tokens = pool->tokens_of(c.input(0));
  const Ints& columns = attrs[attr::ngram_indexes];
  const std::string& mode = attrs[attr::mode];
  const bool weighted = mode != "TF" && attrs.has(attr::weights) && !attrs[attr::weights].empty();
  const int64_t length = c.input(0).dim(-1), width = c.output().dim(-1);
  float* y = c.output().data<float>();
  std::fill_n(y, c.output().size(), 0.0F);
  for (int64_t row = 0; row < c.output().size() / width; ++row) {
    for (const auto [ngram, count] :
         count_ngrams(*pool, std::span(tokens).subspan(row * length, length), attrs)) {
      const double weight = weighted ? attrs[attr::weights][ngram] : 1.0;
      float& cell = y[row * width + columns[ngram]];
      cell =
          static_cast<float>(mode == "IDF" ? weight : cell + weight * static_cast<double>(count));
    }
  }
}

}  // namespace

void register_ngram_op(OpRegistry& r) {
  r.define(op::TfIdfVectorizer)
      .shape(vectorizer_shape)
      .kernel(vectorizer_kernel)
      .no_gradient("it only counts tokens");
}

}  // namespace plait
