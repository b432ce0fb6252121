// The inputs and outputs of a language model's decoder, by the names that exporters give them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace plait {

struct DecoderPorts {
  static constexpr const char* kIds = "input_ids";
  static constexpr const char* kMask = "attention_mask";
  static constexpr const char* kLogits = "logits";
  /// A merged decoder has one branch for its first run, and one for those that have a past.
  static constexpr const char* kHasPast = "use_cache_branch";

  /// An input that is what an output was in the run before.
  struct Cache {
    std::string past, present;
    DType dtype;
    /// Before the first token of one sequence.
    Shape empty_shape;
    std::optional<int> batch_axis;
    /// None for a recurrent state, which does not grow.
    std::optional<int> length_axis;

    Shape shape(int64_t batch, int64_t length) const;
  };

  /// Throws an error that says why, unless the graph is a decoder.
  explicit DecoderPorts(const Graph& graph);
  /// Nothing unless the graph is a decoder with a cache.
  static std::optional<DecoderPorts> with_cache(const Graph& graph);

  /// The masks, positions and flags for `count` tokens after `past` others, with no padding.
  NamedTensors feeds(int64_t batch, int64_t past, int64_t count) const;

  std::vector<Cache> caches;
  /// The inputs that feeds() makes.
  std::vector<Port> derived;
  Type ids_type;
};

}  // namespace plait
