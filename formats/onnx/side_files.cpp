#include "formats/onnx/side_files.h"

#include <algorithm>

#include "plait/op/check.h"

namespace plait {

namespace fs = std::filesystem;

namespace {

fs::path real_path(const fs::path& path) {
  std::error_code error;
  fs::path real = fs::canonical(path, error);
  require(!error, "'{}': {}", path.string(), error.message());
  return real;
}

bool lies_in(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

}  // namespace

SideFiles SideFiles::in_folder(const std::string& folder) {
  SideFiles files;
  if (!folder.empty()) files.folders_ = {real_path(folder)};
  return files;
}

SideFiles SideFiles::beside(const std::string& model_path, std::vector<std::string>& opened) {
  SideFiles files = in_folder(fs::absolute(model_path).parent_path());
  files.opened_ = &opened;
  // A model that is open in memory, under a name such as /dev/fd/3, lies nowhere.
  std::error_code nowhere;
  const fs::path real = fs::canonical(model_path, nowhere);
  if (!nowhere) files.folders_.push_back(real.parent_path());
  return files;
}

fs::path SideFiles::locate(const std::string& location) const {
  require(!location.empty() && location.find('\0') == std::string::npos, "that is no file's name");
  const fs::path relative = fs::path(location).lexically_normal();
  require(relative.is_relative() && *relative.begin() != "..",
          "it lies outside the model's folder, which is not allowed");
  require(!folders_.empty(),
          "a model that is loaded from memory has no folder to find it in; load it by its path");
  for (const fs::path& folder : folders_) {
    std::error_code missing;
    const fs::path file = fs::canonical(folder / relative, missing);
    if (missing) continue;
    require(std::ranges::any_of(folders_, [&](const fs::path& f) { return lies_in(file, f); }),
            "it is a link to a file outside the model's folder, which is not allowed");
    return file;
  }
  fail("it is missing from the model's folder, '{}'", folders_[0].string());
}

const ByteSource& SideFiles::open(const std::string& location) {
  if (!open_file_ || location != open_location_) {
    const std::string path = locate(location);
    if (opened_) opened_->push_back(path);
    auto file = std::make_unique<ByteSource>(path);
    // An empty file is in order if its tensors are empty too.
    if (file->size() > 0) file->refuse_placeholder();
    open_file_ = std::move(file);
    open_location_ = location;
  }
  return *open_file_;
}

}  // namespace plait
