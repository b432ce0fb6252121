#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"
#include "plait/model.h"

namespace plait {

/// Checks what a caller feeds against a model's inputs.
class FeedChecker {
 public:
  /// With `symbols_are_hints`, dimensions of one name need not be equal.
  FeedChecker(std::vector<Port> inputs, bool symbols_are_hints);

  const std::vector<Port>& inputs() const { return inputs_; }
  /// The position of an input. Throws an error that lists the inputs if there is no such name.
  size_t position(std::string_view name) const;
  /// The feeds in the order of the inputs, with an empty Tensor() for each that is not fed.
  std::vector<Tensor> by_position(const NamedTensors& feeds) const;
  /// Throws an error that names the input at fault. An empty Tensor() is an input that is not fed.
  void check(std::span<const Tensor> feeds) const;
  /// Says which inputs disagree about the size of a named dimension; empty if none do.
  std::string disagreement(std::span<const Tensor> feeds) const;

 private:
  struct Place {
    size_t input, axis;
  };

  void check_expressions(std::span<const Tensor> feeds) const;

  std::vector<Port> inputs_;
  bool symbols_are_hints_;
  /// Pairs of dimensions that have one name.
  std::vector<std::pair<Place, Place>> namesakes_;
  bool has_expressions_ = false;
};

/// A tensor for each port, under its name.
NamedTensors by_name(const std::vector<Port>& ports, std::vector<Tensor> tensors);

}  // namespace plait
