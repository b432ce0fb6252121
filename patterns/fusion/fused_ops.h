// What the ops that exist only in lowered graphs have in common.
#pragma once

#include <optional>

#include "ir/op.h"
#include "plait/op/node.h"

namespace plait {

/// A float32 tensor of known rank.
bool is_ranked_float(const Value& value);
/// Whether that holds of every input that the node has.
bool all_ranked_floats(const NodeRef& node);

/// The shape of output 0 of a registered op. A lowered op gets its checks this way.
Dims shape_by_rule(std::string_view op, const Attributes& attrs,
                   const std::vector<std::optional<Fact>>& inputs);

/// The dimensions of a node's input, in the order that the named attribute gives.
Dims ordered(const Dims& shape, const Attributes& attrs, std::string_view order);

/// If the value is a Transpose, which the node reads in the order that the named attribute gives:
/// its input, with the attribute changed to match. Declines unless the innermost axis in memory
/// would be one of the last `inner_axes`, which the kernels need to be contiguous.
std::optional<Value> absorb_transpose(const Value& value, Attributes& attrs, std::string_view order,
                                      int inner_axes);

}  // namespace plait
