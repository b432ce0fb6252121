#include "bpe/corpus.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "bpe/cache.h"
#include "bpe/files.h"
#include "bpe/json_lines.h"
#include "bpe/progress.h"

namespace plait::bpe {
namespace {

struct Suffix {
  std::string_view text;
  Format format;
  /// A folder gives only its files of the lowest rank. So notes beside Parquet files are left out,
  /// and so is the .json that describes a data set.
  int rank;
};

constexpr Suffix kSuffixes[] = {
    {".parquet", Format::Parquet, 0},  {".jsonl", Format::JsonLines, 1},
    {".ndjson", Format::JsonLines, 1}, {".txt", Format::Text, 1},
    {".json", Format::JsonLines, 2},
};

const Suffix* suffix_of(std::string name) {
  for (char& letter : name) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  if (name.ends_with(".gz")) name.resize(name.size() - 3);
  for (const Suffix& suffix : kSuffixes) {
    if (name.ends_with(suffix.text)) return &suffix;
  }
  return nullptr;
}

// A Parquet file starts and ends with these four letters.
bool is_parquet(const std::string& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  const auto has_signature = [&] {
    char letters[4];
    return std::fread(letters, 4, 1, file.get()) == 1 && std::string_view(letters, 4) == "PAR1";
  };
  return file && has_signature() && std::fseek(file.get(), -4, SEEK_END) == 0 && has_signature();
}

CorpusFile describe(const std::string& path, const std::string& column) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0)
    fail("cannot read '{}': {}", path, std::string(std::strerror(errno)));
  const Suffix* suffix = suffix_of(path);
  const Format unnamed = column == Corpus().column ? Format::Text : Format::JsonLines;
  CorpusFile file{path, suffix ? suffix->format : unnamed, status.st_size};
  if (!S_ISREG(status.st_mode)) return file;
  if (!suffix && is_parquet(path)) file.format = Format::Parquet;
  // A copy may keep the time of modification, but not that of the change of status.
  file.stamp = message("{} {} {}.{} {}.{}", name_of(path), status.st_size, status.st_mtim.tv_sec,
                       status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  return file;
}

Strings corpus_files_in(const std::string& folder, const Progress& progress) {
  const bool holds_cache = exists(path_in(folder, Cache::kManifest));
  Strings chosen, left_out;
  for (int rank = 0; rank <= std::end(kSuffixes)[-1].rank; ++rank) {
    Strings& list = chosen.empty() ? chosen : left_out;
    for (const std::string& name : names_in(folder)) {
      const Suffix* suffix = suffix_of(name);
      if (!suffix || suffix->rank != rank || name.starts_with('.')) continue;
      if (holds_cache && name == Cache::kCounts) continue;
      if (!is_folder(path_in(folder, name))) list.push_back(path_in(folder, name));
    }
  }
  require(!chosen.empty(), "the folder '{}' has no .parquet, .jsonl or .txt files", folder);
  if (!left_out.empty()) {
    report_outcome(progress, "reading files like '{}', and leaving out {} like '{}'",
                   name_of(chosen[0]), left_out.size(), name_of(left_out[0]));
  }
  return chosen;
}

}  // namespace

std::vector<CorpusFile> list_files(const Corpus& corpus, const Progress& progress) {
  const Strings paths =
      is_folder(corpus.path) ? corpus_files_in(corpus.path, progress) : Strings{corpus.path};
  std::vector<CorpusFile> files;
  for (const std::string& path : paths) files.push_back(describe(path, corpus.column));
  const auto has_columns = [](const CorpusFile& file) { return file.format != Format::Text; };
  require(corpus.column == Corpus().column || std::ranges::any_of(files, has_columns),
          "'{}' is plain text, so it has no column '{}'", corpus.path, corpus.column);
  return files;
}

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
      for_each_json_document(piece->lines, piece->file->path, column_, visit);
      break;
    case Format::Text:
      for_each_line(piece->lines.text, [&](std::string_view line, int64_t) { visit(line); });
      break;
  }
  return total_bytes_ > 0 ? piece->position / total_bytes_ : 0;
}

}  // namespace plait::bpe
