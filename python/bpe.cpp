// What plait/bpe.py is made of.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include "plait/builder.h"
#include "python/arrow_strings.h"

namespace plait::python {
namespace {

using OptionalPath = std::optional<Path>;

std::string path_or_none(const OptionalPath& path) {
  return path ? to_path(*path) : "";
}

// For an object that is dropped where the GIL is not held.
std::shared_ptr<nb::object> shared(nb::object object) {
  return {new nb::object(std::move(object)), [](nb::object* held) {
            const nb::gil_scoped_acquire locked;
            delete held;
          }};
}

bpe::BatchReader open_parquet(const std::string& file, const std::string& column) {
  const nb::gil_scoped_acquire locked;
  const nb::object read_column = nb::module_::import_("plait._parquet").attr("read_column");
  const auto batches = shared(read_column(to_str(file), to_str(column)));
  return [batches]() -> std::optional<bpe::Batch> {
    const nb::gil_scoped_acquire locked;
    const nb::object next = nb::steal(PyIter_Next(batches->ptr()));
    if (PyErr_Occurred()) nb::raise_python_error();
    if (!next.is_valid()) return std::nullopt;
    bpe::Batch batch = borrow_strings(next[0]);
    batch.fraction = nb::cast<double>(next[1]);
    return batch;
  };
}

bpe::Corpus to_corpus(const Path& path, const std::string& column) {
  return {to_path(path), column, open_parquet};
}

// Each report is also the chance for Ctrl-C to stop the work.
bpe::Progress to_progress(nb::handle callback) {
  return [callback](std::string_view activity, double fraction) {
    const nb::gil_scoped_acquire locked;
    if (PyErr_CheckSignals() != 0) nb::raise_python_error();
    callback(to_str(std::string(activity)), fraction);
  };
}

std::vector<nb::str> train(const Path& path, const std::string& column, const Path& out,
                           int64_t vocab_size, const Floats& alphas, bool invert,
                           const OptionalPath& lexicon, const OptionalPath& morfessor, int threads,
                           const nb::object& progress) {
  const bpe::Corpus corpus = to_corpus(path, column);
  const std::string folder = to_path(out);
  const bpe::TrainOptions options{.vocab_size = vocab_size,
                                  .alphas = alphas,
                                  .invert = invert,
                                  .lexicon = path_or_none(lexicon),
                                  .morfessor = path_or_none(morfessor),
                                  .threads = threads,
                                  .progress = to_progress(progress)};
  Strings written;
  {
    const nb::gil_scoped_release unlocked;
    written = bpe::train(corpus, folder, options);
  }
  std::vector<nb::str> paths;
  for (const std::string& each : written) paths.push_back(to_str(each));
  return paths;
}

bpe::Morfessor train_morfessor(const Path& path, const std::string& column,
                               const OptionalPath& lexicon, double corpus_weight, bool use_counts,
                               uint64_t seed, const OptionalPath& cache, int threads,
                               const nb::object& progress) {
  const bpe::Corpus corpus = to_corpus(path, column);
  const bpe::MorfessorOptions options{.lexicon = path_or_none(lexicon),
                                      .corpus_weight = corpus_weight,
                                      .use_counts = use_counts,
                                      .seed = seed,
                                      .cache = path_or_none(cache),
                                      .threads = threads,
                                      .progress = to_progress(progress)};
  const nb::gil_scoped_release unlocked;
  return bpe::train_morfessor(corpus, options);
}

using Scores = std::tuple<nb::str, int64_t, double, double, double, double>;

std::vector<Scores> evaluate(const Path& folder, const Path& lexicon, const OptionalPath& corpus,
                             const std::string& column, int threads, const nb::object& progress) {
  const std::string folder_path = to_path(folder), lexicon_path = to_path(lexicon);
  bpe::EvaluateOptions options{.threads = threads, .progress = to_progress(progress)};
  if (corpus) options.corpus = to_corpus(*corpus, column);
  std::vector<bpe::Evaluation> results;
  {
    const nb::gil_scoped_release unlocked;
    results = bpe::evaluate(folder_path, lexicon_path, options);
  }
  std::vector<Scores> rows;
  for (const auto& [name, size, tokens_per_word, precision, recall, f1] : results)
    rows.emplace_back(to_str(name), size, tokens_per_word, precision, recall, f1);
  return rows;
}

void bind_morfessor(nb::module_& m) {
  using bpe::Morfessor;
  nb::class_<bpe::Segmentation>(m, "Segmentation", "A word's cheapest morphs.")
      .def_ro("morphs", &bpe::Segmentation::morphs,
              "Spelled as tokens are, with a character for each byte.")
      .def_ro("cost", &bpe::Segmentation::cost)
      .def_ro("accepted", &bpe::Segmentation::accepted,
              "False if two or more morphs are a single byte.");
  nb::class_<Morfessor>(m, "Morfessor", "A Morfessor Baseline model.")
      .def(
          "__init__",
          [](Morfessor* self, const Path& path) { new (self) Morfessor(to_path(path)); }, "path"_a)
      .def(
          "segment",
          [](const Morfessor& self, const nb::str& word) { return self.segment(to_string(word)); },
          "word"_a, "The cheapest morphs of a word, which has no leading space.")
      .def_prop_ro("size", &Morfessor::size, "The number of distinct morphs.")
      .def("cost", &Morfessor::cost, "corpus_weight"_a = 1.0, "What training minimises, in nats.")
      .def(
          "save", [](const Morfessor& self, const Path& path) { self.save(to_path(path)); },
          "path"_a, "Write the model as JSON, atomically.");
}

Ints encode(const bpe::Tokenizer& tokenizer, nb::handle text, bool add_special_tokens,
            bool control_tokens) {
  const std::string bytes = to_string(text);
  const nb::gil_scoped_release unlocked;
  return tokenizer.encode(bytes, {add_special_tokens, control_tokens});
}

std::vector<Ints> encode_batch(const bpe::Tokenizer& tokenizer, nb::handle texts,
                               bool add_special_tokens, bool control_tokens) {
  Strings batch;
  for (const nb::handle text : texts) batch.push_back(to_string(text));
  const nb::gil_scoped_release unlocked;
  return tokenizer.encode_batch(batch, {add_special_tokens, control_tokens});
}

using TextPart = std::pair<std::string, std::optional<int64_t>>;

std::vector<TextPart> split_at_control_tokens(const bpe::Tokenizer& tokenizer, nb::handle text) {
  std::vector<TextPart> parts;
  for (const auto& [part, id] : tokenizer.split_at_control_tokens(to_string(text)))
    parts.emplace_back(part, id);
  return parts;
}

void bind_tokenizer(nb::module_& m) {
  using bpe::Tokenizer;
  nb::class_<Tokenizer>(m, "Tokenizer")
      .def(
          "__init__",
          [](Tokenizer* self, const Path& path, std::optional<bool> add_prefix_space) {
            new (self) Tokenizer(to_path(path), add_prefix_space);
          },
          "path"_a, "add_prefix_space"_a.none())
      .def_prop_ro("vocab_size", &Tokenizer::vocab_size)
      .def_prop_ro("vocabulary", [](const Tokenizer& self) { return self.vocabulary(); })
      .def("encode", encode, "text"_a.none(), "add_special_tokens"_a, "control_tokens"_a)
      .def("encode_batch", encode_batch, "texts"_a, "add_special_tokens"_a, "control_tokens"_a)
      .def("split_at_control_tokens", split_at_control_tokens, "text"_a.none())
      .def("decode", [](const Tokenizer& self, const Ints& ids) { return self.decode(ids); })
      .def(
          "add_encode",
          [](const Tokenizer& self, Builder& b, const Value& text, int64_t pad_id,
             std::optional<int64_t> max_length) {
            const Results results = self.add_encode(b, text, {pad_id, max_length});
            return std::pair(results[0], results[1]);
          },
          "b"_a, "text"_a, "pad_id"_a, "max_length"_a.none())
      .def(
          "add_decode",
          [](const Tokenizer& self, Builder& b, const Value& ids, std::optional<Value> mask) {
            return self.add_decode(b, ids, mask.value_or(Value()));
          },
          "b"_a, "ids"_a, "mask"_a.none());
}

}  // namespace

void bind_bpe(nb::module_& m) {
  m.def("train_bpe", train, "corpus"_a, "column"_a, "out"_a, "vocab_size"_a, "alphas"_a, "invert"_a,
        "lexicon"_a.none(), "morfessor"_a.none(), "threads"_a, "progress"_a);
  m.def("evaluate_bpe", evaluate, "folder"_a, "lexicon"_a, "corpus"_a.none(), "column"_a,
        "threads"_a, "progress"_a);
  bind_morfessor(m);
  m.def("train_morfessor", train_morfessor, "corpus"_a, "column"_a, "lexicon"_a.none(),
        "corpus_weight"_a, "use_counts"_a, "seed"_a, "cache"_a.none(), "threads"_a, "progress"_a);
  bind_tokenizer(m);
}

}  // namespace plait::python
