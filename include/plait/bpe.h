// Byte-level BPE tokenizers: training them, with a regard for morphs, and running them alone or in
// a graph. docs/tokenizer.md is the guide.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plait/value.h"

namespace plait::bpe {

/// Told what is being done and how much of it, from 0 to 1. A report with 1 is an outcome. It is
/// called on the thread that started the work, and may throw to stop it.
using Progress = std::function<void(std::string_view activity, double fraction)>;

/// Documents that are read where they lie.
struct Batch {
  std::vector<std::string_view> documents;
  /// Keeps their memory alive.
  std::shared_ptr<const void> owner;
  /// How much of the file has been read, from 0 to 1.
  double fraction = 0;
};

/// Gives a file's batches, and then nothing. Any thread may call it, but only one at a time.
using BatchReader = std::function<std::optional<Batch>()>;

struct Corpus {
  /// A file or a folder of Parquet, JSON Lines or plain text.
  std::string path;
  /// Where the text is, in Parquet and JSON Lines.
  std::string column = "text";
  /// The library has no Parquet reader of its own. Python and the command supply pyarrow's.
  std::function<BatchReader(const std::string& file, const std::string& column)> open_parquet = {};
};

struct TrainOptions {
  /// The 256 bytes included.
  int64_t vocab_size = 32768;
  /// How much morphs matter, from 0 to 1. Each alpha gives a tokenizer.
  std::vector<double> alphas = {0};
  /// Favours the pairs that cross a boundary between morphs.
  bool invert = false;
  /// The segmenter's file. An alpha above 0 needs one of the two.
  std::string lexicon = {};
  std::string morfessor = {};
  /// 0 for every core.
  int threads = 0;
  Progress progress = {};
};

/// Writes a folder in `out` for each alpha, and returns their paths. Work that an earlier call
/// left in `out` is not done again.
std::vector<std::string> train(const Corpus& corpus, const std::string& out,
                               const TrainOptions& options = {});

struct Segmentation {
  /// Spelled as tokens are, with a character for each byte.
  std::vector<std::string> morphs;
  double cost = 0;
  /// False if two or more morphs are a single byte.
  bool accepted = false;
};

class MorphModel;
struct MorfessorOptions;

/// A Morfessor Baseline model. Copies share it, and any number of threads may use it.
class Morfessor {
 public:
  explicit Morfessor(const std::string& path);

  /// The cheapest morphs of a word, which has no leading space.
  Segmentation segment(std::string_view word) const;
  /// The number of distinct morphs.
  int64_t size() const;
  /// What training minimises, in nats.
  double cost(double corpus_weight = 1) const;
  void save(const std::string& path) const;

 private:
  friend Morfessor train_morfessor(const Corpus& corpus, const MorfessorOptions& options);
  explicit Morfessor(std::shared_ptr<const MorphModel> model) : model_(std::move(model)) {}

  std::shared_ptr<const MorphModel> model_;
};

struct MorfessorOptions {
  /// A file of known segmentations, which guide the rest.
  std::string lexicon = {};
  /// Larger splits less.
  double corpus_weight = 1;
  /// Weighs a word by how often it occurs. Otherwise each distinct word weighs 1.
  bool use_counts = false;
  uint64_t seed = 0;
  /// A folder for the word counts, which train() uses too if it is its `out`.
  std::string cache = {};
  int threads = 0;
  Progress progress = {};
};

Morfessor train_morfessor(const Corpus& corpus, const MorfessorOptions& options = {});

struct EvaluateOptions {
  /// The text for tokens_per_word. By default it is the training corpus, by its cached counts, or
  /// where those are gone the lexicon's words.
  std::optional<Corpus> corpus = {};
  int threads = 0;
  Progress progress = {};
};

struct Evaluation {
  /// The tokenizer's folder, such as "m050".
  std::string name;
  int64_t vocab_size = 0;
  double tokens_per_word = 0;
  /// Of the cuts between tokens against those between morphs, pooled over the lexicon's words.
  double precision = 0;
  double recall = 0;
  double f1 = 0;
};

/// Scores each tokenizer that train() wrote in `folder`, or the one that `folder` is.
std::vector<Evaluation> evaluate(const std::string& folder, const std::string& lexicon,
                                 const EvaluateOptions& options = {});

struct EncodeOptions {
  int64_t pad_id = 0;
  /// Longer texts lose their ends.
  std::optional<int64_t> max_length = {};
};

struct TextOptions {
  /// Whether the post-processor adds its tokens, such as one that begins every text.
  bool add_special_tokens = true;
  /// Whether the text may name control tokens: the added ones that are special, or look like <this>
  /// or [this]. Without it they are encoded as any other text is, as a stranger's should be.
  bool control_tokens = true;
};

struct TextPart {
  std::string text;
  /// That of the control token which the text names, if it does.
  std::optional<int64_t> id;
};

/// Copies share their tables, and any number of threads may use them.
class Tokenizer {
 public:
  /// From a tokenizer.json, a vocab.json with its merges.txt, or a folder with either. Unless it is
  /// given, add_prefix_space is what tokenizer.json says, and else true.
  explicit Tokenizer(const std::string& path, std::optional<bool> add_prefix_space = {});

  int64_t vocab_size() const;
  /// By id, with a character for each byte.
  const Strings& vocabulary() const&;
  Strings vocabulary() const&& { return vocabulary(); }
  /// Those of the added tokens that are marked special, sorted.
  Ints special_ids() const;

  Ints encode(std::string_view text, const TextOptions& options = {}) const;
  std::vector<Ints> encode_batch(std::span<const std::string> texts,
                                 const TextOptions& options = {}) const;
  /// The control tokens that a text names, and the text between them.
  std::vector<TextPart> split_at_control_tokens(std::string_view text) const;
  std::string decode(std::span<const int64_t> ids) const;

  /// Adds a node from strings to their padded ids and a mask, which have one more axis.
  Results add_encode(Builder& b, const Value& text, const EncodeOptions& options = {}) const;
  /// Adds a node from ids to strings, which have one axis less.
  Value add_decode(Builder& b, const Value& ids, const Value& mask = {}) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace plait::bpe
