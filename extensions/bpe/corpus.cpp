#include "bpe/corpus.h"

#include <plait/op/check.h>

#include <algorithm>

#include "bpe/json_lines.h"

namespace plait::bpe {

// Every Parquet file is opened now, so that a missing column is found before hours of counting.
CorpusReader::CorpusReader(const Corpus& corpus, std::vector<CorpusFile> files)
    : column_(corpus.column), files_(std::move(files)), batch_readers_(files_.size()) {
  for (size_t i = 0; i < files_.size(); ++i) {
    total_bytes_ += files_[i].size;
    if (files_[i].format != Format::Parquet) continue;
    require(bool(corpus.open_parquet),
            "'{}' is Parquet, which needs Corpus::open_parquet, Python or the plait-bpe command",
            files_[i].path);
    batch_readers_[i] = corpus.open_parquet(files_[i].path, column_);
  }
}

std::optional<CorpusReader::Piece> CorpusReader::next_of_current_file() {
  const CorpusFile& file = files_[current_];
  if (file.format == Format::Parquet) {
    std::optional<Batch> batch = batch_readers_[current_]();
    if (!batch) return std::nullopt;
    const double position = finished_bytes_ + batch->fraction * file.size;
    return Piece{&file, {}, std::move(*batch), position};
  }
  if (!text_reader_) text_reader_.emplace(file.path, file.format == Format::Text);
  std::optional<Lines> lines = text_reader_->next();
  if (!lines) return std::nullopt;
  return Piece{&file, std::move(*lines), {}, finished_bytes_ + text_reader_->position()};
}

std::optional<CorpusReader::Piece> CorpusReader::next_piece() {
  const std::lock_guard lock(mutex_);
  try {
    for (; current_ < files_.size(); ++current_) {
      if (auto piece = next_of_current_file()) return piece;
      finished_bytes_ += files_[current_].size;
      batch_readers_[current_] = nullptr;
      text_reader_.reset();
    }
  } catch (...) {
    current_ = files_.size();  // a reader that has failed is not asked again
    throw;
  }
  return std::nullopt;
}

std::optional<double> CorpusReader::read_piece(Callback<std::string_view> visit) {
  const std::optional<Piece> piece = next_piece();
  if (!piece) return std::nullopt;
  switch (piece->file->format) {
    case Format::Parquet:
      std::ranges::for_each(piece->batch.documents, visit);
      break;
    case Format::JsonLines:
      rows_without_column_ +=
          for_each_json_document(piece->lines, piece->file->path, column_, visit);
      break;
    case Format::Text:
      for_each_line(piece->lines.text, [&](std::string_view line, int64_t) { visit(line); });
      break;
  }
  return total_bytes_ > 0 ? piece->position / total_bytes_ : 0;
}

}  // namespace plait::bpe
