#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "formats/byte_source.h"
#include "plait/model.h"

namespace plait {

/// Opens the files that hold a model's external data. A model may come from anyone, so it must not
/// be able to read anything but files of its own folder.
class SideFiles {
 public:
  /// If the folder is empty, no file may be opened.
  static SideFiles in_folder(const std::string& folder);
  /// If the model is a symbolic link, the folder that it really lies in counts as well: a download
  /// cache links both the model and its data into one store. The path of each file that is opened
  /// is added to `opened`.
  static SideFiles beside(const std::string& model_path, std::vector<std::string>& opened);

  /// Valid until the next call.
  const ByteSource& open(const std::string& location);

 private:
  std::filesystem::path locate(const std::string& location) const;

  /// Without symbolic links.
  std::vector<std::filesystem::path> folders_;
  std::vector<std::string>* opened_ = nullptr;
  std::string open_location_;
  std::unique_ptr<ByteSource> open_file_;
};

/// load(), which also adds the paths of the model's side files to `side_files`.
Model load_listing_side_files(const std::string& path, std::vector<std::string>& side_files);

}  // namespace plait
