#include "cli/files.h"

#include <filesystem>

#include "formats/npy.h"
#include "formats/onnx/side_files.h"
#include "formats/safetensors.h"
#include "generation/model_folder.h"
#include "plait/op/check.h"
#include "plait/plugin.h"

namespace plait::cli {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> files_read;

// A device or a pipe has no content to lose.
bool is_same_file(const fs::path& a, const fs::path& b) {
  std::error_code error;
  if (fs::exists(a, error)) return fs::is_regular_file(a, error) && fs::equivalent(a, b, error);
  const fs::path place = fs::weakly_canonical(fs::absolute(a), error);
  return !error && place == fs::weakly_canonical(fs::absolute(b), error);
}

}  // namespace

const Tensor* Arrays::find(const std::string& name) const {
  if (unsupported.contains(name))
    fail("cannot read the array '{}': {}", name, unsupported.at(name));
  return tensors.find(name);
}

std::vector<std::string> Arrays::names() const {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors) names.push_back(name);
  for (const auto& [name, reason] : unsupported) names.push_back(name);
  return names;
}

Model read_model(const std::string& path) {
  const std::string file = model_file_at(path);
  files_read.push_back(file);
  return load_listing_side_files(file, files_read);
}

Tensor read_array(const std::string& path) {
  files_read.push_back(path);
  return read_npy(path);
}

Arrays read_arrays(const std::string& path) {
  files_read.push_back(path);
  if (path.ends_with(".safetensors")) return {read_safetensors(path).tensors, {}};
  Arrays arrays;
  arrays.tensors = read_npz(path, &arrays.unsupported);
  return arrays;
}

void read_plugin(const std::string& path) {
  files_read.push_back(path);
  load_plugin(path);
}

Outputs model_outputs(const std::string& path) {
  return {{"--output", path}, {"the side file of --output", path + ".data"}};
}

void protect_inputs(const Outputs& outputs) {
  for (auto output = outputs.begin(); output != outputs.end(); ++output) {
    const auto& [option, path] = *output;
    if (path.empty()) continue;
    for (const std::string& input : files_read) {
      require(!is_same_file(path, input),
              "{} '{}' would replace the input '{}'; choose another path", option, path, input);
    }
    for (auto other = outputs.begin(); other != output; ++other) {
      require(other->second.empty() || !is_same_file(path, other->second),
              "{} and {} are the same file, '{}'", other->first, option, path);
    }
  }
}

}  // namespace plait::cli
