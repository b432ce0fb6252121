#pragma once

#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "plait/type.h"

namespace plait {

struct Graph;

/// A model's input or output.
struct Port {
  std::string name;
  Type type;
  /// For an input: the model holds a value for it, so it need not be fed.
  bool has_default = false;
};

/// A finished graph with its weights. It never changes, and copies of it are cheap.
class Model {
 public:
  std::vector<Port> inputs() const;
  std::vector<Port> outputs() const;
  NamedTensors weights() const;
  /// The graph as readable text.
  std::string to_text() const;
  /// The graph as an SVG picture, with the type and shape of each result.
  std::string to_svg() const;

  /// Writes an ONNX file, atomically. Weights that do not fit in one go to a file beside it.
  void save(const std::string& path) const;
  /// The bytes of an ONNX file.
  std::string to_bytes() const;

 private:
  friend struct ModelAccess;
  explicit Model(std::shared_ptr<const Graph> graph) : graph_(std::move(graph)) {}

  std::shared_ptr<const Graph> graph_;
};

/// Reads an ONNX file, and any external data beside it.
Model load(const std::string& path);
/// Reads an ONNX file's bytes. External data is looked for in `folder`, if one is given.
Model load(std::span<const std::byte> bytes, const std::string& folder = "");

}  // namespace plait
