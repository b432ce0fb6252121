// From a corpus's path to its documents.
#pragma once

#include <plait/bpe.h>
#include <plait/op/parallel.h>

#include <atomic>
#include <mutex>

#include "bpe/corpus_files.h"
#include "bpe/text_reader.h"

namespace plait::bpe {

/// Hands out a corpus in pieces, to any number of threads.
class CorpusReader {
 public:
  CorpusReader(const Corpus& corpus, std::vector<CorpusFile> files);

  /// Calls visit(document) for each document of the next piece. Returns how much of the corpus had
  /// been read with it, from 0 to 1, or nothing if no piece was left.
  std::optional<double> read_piece(Callback<std::string_view> visit);
  /// Of the JSON Lines that have been read.
  int64_t rows_without_column() const { return rows_without_column_; }

 private:
  struct Piece {
    const CorpusFile* file;
    Lines lines;
    Batch batch;
    double position;
  };

  std::optional<Piece> next_piece();
  std::optional<Piece> next_of_current_file();

  const std::string column_;
  const std::vector<CorpusFile> files_;
  double total_bytes_ = 0;

  std::atomic<int64_t> rows_without_column_ = 0;
  std::mutex mutex_;
  size_t current_ = 0;
  double finished_bytes_ = 0;
  /// By file, for those that are Parquet.
  std::vector<BatchReader> batch_readers_;
  std::optional<TextReader> text_reader_;
};

}  // namespace plait::bpe
