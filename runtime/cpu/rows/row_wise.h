// Which ops compute each row of their result from the same row of their operands, where a row is
// one index along some axis. Such an op can be run on only the rows that are needed.
#pragma once

#include <optional>

#include "plait/op/node.h"

namespace plait::cpu {

constexpr int64_t kNoAxis = -1;

/// For each input, its axis that runs along `axis` of the node's outputs, or kNoAxis if every row
/// reads all of it. That axis may have size 1, and be broadcast. Nothing if the op mixes the rows.
/// With `trusts_names`, a Reshape's sizes count as equal if the file names them alike, which the
/// caller must then check at run time.
std::optional<Ints> matching_axes(const NodeRef& node, int64_t axis, bool trusts_names = false);
Dims named_shape(const Value& value);

/// The axis of `operand` that is broadcast to `axis` of a result of that rank.
int64_t broadcast_axis(const Value& operand, int64_t axis, int64_t rank);

/// Whether the op only gives its first input another shape, which would need new sizes.
bool is_reshaping(const NodeRef& node);

/// Whether leaving out rows of it saves enough to pay for copying the others.
bool is_costly(const NodeRef& node);

}  // namespace plait::cpu
