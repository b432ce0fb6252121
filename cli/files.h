// The files that a command reads, none of which it may write over.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "plait/model.h"

namespace plait::cli {

/// The arrays of one file.
struct Arrays {
  NamedTensors tensors;
  /// Why each of the others, such as dates or Python objects, cannot be a tensor.
  std::map<std::string, std::string> unsupported;

  /// Null if there is none of that name. Throws if there is one that is unsupported.
  const Tensor* find(const std::string& name) const;
  std::vector<std::string> names() const;
};

// These note what they read, for protect_inputs(). A model's side files count too.
Model read_model(const std::string& path);
Tensor read_array(const std::string& path);
/// From a .safetensors file, or else a .npz.
Arrays read_arrays(const std::string& path);
void read_plugin(const std::string& path);

/// Each is an option's name and its path, which is empty if nothing is to be written.
using Outputs = std::vector<std::pair<std::string, std::string>>;

/// --output, and the side file that a large model gets.
Outputs model_outputs(const std::string& path);
/// Throws if one of them is a file that has been read, under any name, or if two are the same.
void protect_inputs(const Outputs& outputs);

}  // namespace plait::cli
