// Paths and folders, and writing files so that they appear whole or not at all.
#pragma once

#include <plait/atomic_file.h>

#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace plait::bpe {

std::string path_in(const std::string& folder, std::string_view name);
/// The same text for every way to write a path, whether or not it exists.
std::string full_path(const std::string& path);
std::string name_of(const std::string& path);
std::string folder_of(const std::string& path);
bool exists(const std::string& path);
bool is_folder(const std::string& path);
/// Sorted.
std::vector<std::string> names_in(const std::string& folder);
void make_folder(const std::string& path);

struct File {
  /// Relative to the folder that it is written to.
  std::string name;
  std::string text;
};

/// Has a folder to itself, among those that write to it this way, for as long as it lives.
class FolderWriter {
 public:
  explicit FolderWriter(std::string folder);
  ~FolderWriter();
  FolderWriter(const FolderWriter&) = delete;
  FolderWriter& operator=(const FolderWriter&) = delete;

  /// Puts the file on the disk, with no name yet.
  void stage(const File& file);
  /// Gives the staged files their names.
  void commit();

 private:
  std::string folder_;
  int lock_;
  std::deque<AtomicFile> staged_;
};

}  // namespace plait::bpe
