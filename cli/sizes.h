// Giving numbers to the symbolic sizes of a model's inputs.
#pragma once

#include <map>
#include <string>

#include "cli/command.h"
#include "ir/graph.h"

namespace plait::cli {

/// Large enough for the strides of most networks on images, and small enough to be quick.
constexpr int64_t kDefaultInnerSize = 32;

struct SizeOptions {
  /// Such as "batch=4".
  Strings sizes;
  /// Such as "image=1,3,224,224".
  Strings shapes;

  bool empty() const { return sizes.empty() && shapes.empty(); }
};

/// --size and --shape.
void add_size_options(Command& command, SizeOptions& options);

using TypesByName = std::map<std::string, Type>;

/// The shapes of a graph's inputs, as far as they have been settled.
class InputSizes {
 public:
  /// Refuses a name that the graph does not have, and a shape that does not fit its input.
  InputSizes(const Graph& graph, const SizeOptions& options);

  /// Takes the sizes of the symbols that are still open from the input's real shape.
  void learn(const std::string& input, const Shape& shape);
  void set_shape(const std::string& input, const Shape& shape);
  /// Settles the rest: 1 on a first axis, and 32 on any other.
  void assume_defaults();

  const TypesByName& types() const { return types_; }
  /// The dimension with each settled symbol replaced by its size.
  Dim resolve(const Dim& dim) const;

 private:
  void resolve_types();

  const Graph& graph_;
  TypesByName types_;
  std::map<std::string, int64_t> symbols_;
};

/// The graph with these types for its inputs, and every other type inferred afresh.
Graph with_input_types(const Graph& graph, const TypesByName& types);

}  // namespace plait::cli
