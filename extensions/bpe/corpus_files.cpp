#include "bpe/corpus_files.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <map>
#include <set>

#include "bpe/cache.h"
#include "bpe/json_lines.h"
#include "bpe/progress.h"
#include "bpe/vocabulary.h"

namespace plait::bpe {
namespace {

namespace fs = std::filesystem;

// What stands beside a corpus, with any suffix.
constexpr std::string_view kNotes[] = {"readme",    "license",         "licence", "copying",
                                       "notice",    "citation",        "md5sums", "sha256sums",
                                       "_metadata", "_common_metadata"};

// In small letters, and without ".gz".
std::string suffix_of(const fs::path& path) {
  const fs::path name = ascii_lower(path.filename().string());
  return (name.extension() == ".gz" ? name.stem() : name).extension();
}

std::optional<Format> format_by_name(const fs::path& path) {
  const std::string suffix = suffix_of(path);
  if (suffix == ".parquet") return Format::Parquet;
  if (suffix == ".jsonl" || suffix == ".ndjson" || suffix == ".json") return Format::JsonLines;
  if (suffix == ".txt") return Format::Text;
  return std::nullopt;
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

// Throws if the file is not text at all.
bool starts_with_json_rows(const std::string& path, const std::string& column) {
  const Lines lines = TextReader(path, true).next().value_or(Lines{});
  bool has_document = false;
  try {
    for_each_json_document(lines, path, column, [&](std::string_view) { has_document = true; });
  } catch (const Error&) {
    return has_document;  // a fault after the first rows is reported when they are read
  }
  return has_document;
}

CorpusFile describe(const fs::path& path, const std::string& name, const std::string& column) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0)
    fail("cannot read '{}': {}", path.string(), std::string(std::strerror(errno)));
  const std::optional<Format> named = format_by_name(path);
  const Format unnamed = column == Corpus().column ? Format::Text : Format::JsonLines;
  CorpusFile file{path, named.value_or(unnamed), status.st_size};
  if (!S_ISREG(status.st_mode)) return file;
  // A copy may keep the time of modification, but not that of the change of status.
  file.stamp = message("{} {} {}.{} {}.{}", name, status.st_size, status.st_mtim.tv_sec,
                       status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  if (named) return file;
  if (is_parquet(path)) {
    file.format = Format::Parquet;
  } else if (file.format == Format::Text && starts_with_json_rows(path, column)) {
    file.format = Format::JsonLines;
    file.stamp += " rows";
  }
  return file;
}

class FolderWalk {
 public:
  explicit FolderWalk(const Corpus& corpus) : root_(corpus.path), column_(corpus.column) {
    add_folder(root_);
  }

  std::vector<CorpusFile> files;
  /// The names of what is left out, by the reason.
  std::map<std::string, Strings> left_out;

 private:
  std::string name_of(const fs::path& path) const { return path.lexically_relative(root_); }

  void add_folder(const fs::path& folder) {
    // Links may lead in a circle.
    if (!visited_.insert(fs::canonical(folder)).second) return;
    const bool holds_cache = fs::exists(folder / Cache::kManifest);
    const std::set<fs::path> entries(fs::directory_iterator(folder), fs::directory_iterator{});
    const bool has_parquet = std::ranges::any_of(entries, [](const fs::path& path) {
      return format_by_name(path) == Format::Parquet && !is_hidden(path) && !fs::is_directory(path);
    });
    std::vector<fs::path> inner;
    for (const fs::path& path : entries) {
      if (holds_cache && is_own_output(path)) continue;
      std::error_code broken_link;
      if (is_hidden(path)) {
        left_out["hidden"].push_back(name_of(path));
      } else if (fs::is_directory(path, broken_link)) {
        inner.push_back(path);
      } else if (const std::string reason = why_no_corpus(path, has_parquet); !reason.empty()) {
        left_out[reason].push_back(name_of(path));
      } else {
        files.push_back(describe(path, name_of(path), column_));
      }
    }
    for (const fs::path& path : inner) add_folder(path);
  }

  static bool is_hidden(const fs::path& path) { return path.filename().string().starts_with('.'); }

  static bool is_own_output(const fs::path& path) {
    const std::string name = path.filename();
    return name == Cache::kManifest || name == Cache::kCounts || name == Cache::kSegmentations ||
           (fs::is_directory(path) && holds_vocabulary(path));
  }

  // Empty if the file is part of the corpus.
  std::string why_no_corpus(const fs::path& path, bool is_beside_parquet) const {
    const std::string suffix = suffix_of(path);
    if (suffix == ".parquet") return "";
    if (std::ranges::count(kNotes, ascii_lower(path.stem().string()))) return "notes on the corpus";
    if (is_beside_parquet) return "beside Parquet files";
    if (suffix == ".csv" || suffix == ".tsv") return "a table, which would need to be Parquet";
    if (format_by_name(path) && suffix != ".json") return "";
    std::error_code broken_link;
    if (!fs::is_regular_file(path, broken_link)) return "not a file";
    if (is_parquet(path)) return "";
    const bool needs_rows = suffix == ".json" || column_ != Corpus().column;
    try {
      if (starts_with_json_rows(path, column_) || !needs_rows) return "";
    } catch (const Error& error) {
      // Without the file's name, the reason is the same for all of its kind.
      std::string reason = error.what();
      const std::string subject = message("'{}' is ", path.string());
      return reason.starts_with(subject) ? reason.substr(subject.size()) : reason;
    }
    return message("not JSON Lines with a column '{}'", column_);
  }

  fs::path root_;
  std::string column_;
  std::set<fs::path> visited_;
};

std::vector<CorpusFile> files_in_folder(const Corpus& corpus, const Progress& progress) try {
  constexpr size_t kMostNamed = 5;
  FolderWalk walk(corpus);
  std::string omissions;
  for (auto& [reason, names] : walk.left_out) {
    if (const size_t count = names.size(); count > kMostNamed) {
      names.resize(kMostNamed);
      names.push_back(message("and {} more", count - kMostNamed));
    }
    const std::string omission = message("left out {}: {}", names, reason);
    if (!walk.files.empty()) report_outcome(progress, "{}", omission);
    omissions += "; " + omission;
  }
  require(!walk.files.empty(), "the folder '{}' has no Parquet, JSON Lines or text files{}",
          corpus.path, omissions);
  return std::move(walk.files);
} catch (const fs::filesystem_error& error) {
  fail("cannot read '{}': {}", error.path1().string(), error.code().message());
}

}  // namespace

std::vector<CorpusFile> list_files(const Corpus& corpus, const Progress& progress) {
  const fs::path path = corpus.path;
  std::error_code missing;
  const std::vector<CorpusFile> files =
      fs::is_directory(path, missing) ? files_in_folder(corpus, progress)
                                      : std::vector{describe(path, path.filename(), corpus.column)};
  const auto has_columns = [](const CorpusFile& file) { return file.format != Format::Text; };
  require(corpus.column == Corpus().column || std::ranges::any_of(files, has_columns),
          "'{}' is plain text, so it has no column '{}'", corpus.path, corpus.column);
  return files;
}

}  // namespace plait::bpe
