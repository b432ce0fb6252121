// Finds the parts of a graph whose padding reaches no output: row-wise ops and masked
// self-attention, read only by nodes that say, without their help, which tokens they need.
#pragma once

#include <map>
#include <vector>

#include "builder/scope.h"
#include "runtime/cpu/rows/packed_rows.h"

namespace plait::cpu {

struct PaddedRegion {
  struct Member {
    TokenAxes axes;
    /// For each input. One that is the same for all tokens has no token axis.
    std::vector<TokenAxes> input_axes;
  };
  /// An input of a node outside that reads only some tokens: a Gather's or Slice's data, what a
  /// mask multiplies or selects, or the keys or values of masked attention.
  struct Exit {
    int node, input;
    TokenAxes axes;
  };

  /// By the index of the node.
  std::map<int, Member> members;
  std::vector<Exit> exits;
  Dim samples, tokens;
  /// Pairs of sizes that are taken for equal because the file names them alike. An exporter may
  /// reshape a sum of two inputs' embeddings to the sizes of one.
  std::vector<Dims> assumed_equal;
};

std::vector<PaddedRegion> find_padded_regions(Scope& scope);

}  // namespace plait::cpu
