// What a model's file says about it.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "plait/model.h"

namespace plait {

struct ModelMetadata {
  std::string graph_name;
  std::string producer;
  std::string domain;
  std::string description;
  int64_t version = 0;
  /// ONNX's metadata_props.
  std::map<std::string, std::string> properties;
};

ModelMetadata metadata(const Model& model);
/// The outputs, with the names that the model's file gives their sizes.
std::vector<Port> declared_outputs(const Model& model);

}  // namespace plait
