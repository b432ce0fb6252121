// A padded batch without its padding. `needed` is bool[samples, tokens], with one unbroken run of
// true in each sample. A packed tensor has those tokens one after another, as a single sample.
#pragma once

#include <vector>

#include "plait/op/node.h"

namespace plait::cpu {

/// Where a tensor has its samples and its tokens. An operand may lack the former, or have either
/// with size 1.
struct TokenAxes {
  int64_t sample, token;
  bool operator==(const TokenAxes&) const = default;
};

/// A reason for which tokens are needed.
struct Reader {
  enum Kind : int64_t {
    /// int64[count]: these tokens of each sample.
    Positions,
    /// bool[samples, tokens]: those that are true.
    Flags,
    /// The additive mask [samples, heads, queries, tokens] of attention: those that a query sees.
    AnyQuery,
    /// The same where the queries are the tokens: those that a needed one sees.
    NeededQuery,
  };
  Kind kind;
  Value value;
  bool operator==(const Reader&) const = default;
};

/// `sizes` has the samples and the tokens, and then pairs that a run is refused unless they agree.
Value needed_rows(Builder& b, const Dims& sizes, const std::vector<Reader>& readers);
Value pack_rows(Builder& b, const Value& x, const Value& needed, TokenAxes axes);
/// Padding becomes zeros.
Value unpack_rows(Builder& b, const Value& x, const Value& needed, TokenAxes axes);

/// The needed tokens of one sample.
struct TokenRun {
  int64_t first, count;
  /// Where they start when packed.
  int64_t packed;
};
std::vector<TokenRun> runs_of(const Tensor& needed);

}  // namespace plait::cpu
