// Which files a corpus's path stands for, and what format each is in.
#pragma once

#include <plait/bpe.h>

namespace plait::bpe {

enum class Format { Parquet, JsonLines, Text };

struct CorpusFile {
  std::string path;
  Format format;
  int64_t size = 0;
  /// Changes whenever the file does. Empty for a pipe, which is never the same twice.
  std::string stamp;
};

/// A folder's own files in the order of their names, then those of the folders in it. What is left
/// out is reported. It is an error if there are none.
std::vector<CorpusFile> list_files(const Corpus& corpus, const Progress& progress);

}  // namespace plait::bpe
