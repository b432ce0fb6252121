// What the decompositions of this folder share.
#pragma once

#include "ops/nn/formulas.h"

namespace plait {

/// x + addend, or x if the addend is absent.
Value plus_optional(Builder& b, const Value& x, const Value& addend);
/// Checks the rank of an input that must be present.
void require_rank(const Value& x, std::string_view name, int rank);
/// The attributes of the node that the other op has too.
Attributes attributes_for(std::string_view op, const Attributes& attrs);

/// From [batch, length, heads * depth] to [batch, heads, length, depth], and back.
Value to_heads(Builder& b, const Value& x, int64_t heads);
Value from_heads(Builder& b, const Value& x);
/// FusedAttention's attributes, with the node's scale unless that is 0, for 1 / sqrt(depth).
Attributes with_given_scale(Attributes attrs, const Attributes& given);
/// A mask or bias, which may be absent, cut or lengthened to a cache that has room to spare.
Value fitted_to_keys(Builder& b, const Value& mask, const Dim& keys);

}  // namespace plait
