#include "ops/contrib/pieces.h"

#include "ops/nn/heads.h"

namespace plait {

Value plus_optional(Builder& b, const Value& x, const Value& addend) {
  return addend ? b.add(x, addend) : x;
}

void require_rank(const Value& x, std::string_view name, int rank) {
  require(static_cast<bool>(x), "needs its input '{}'", name);
  require(x.rank() == rank, "{} needs {} axes, got {}", name, rank, x.type());
}

Attributes attributes_for(std::string_view op, const Attributes& attrs) {
  const Signature& signature = registry().get(op).signature;
  Attributes shared;
  for (const auto& [name, value] : attrs) {
    if (signature.attribute(name)) shared.set(name, value);
  }
  return shared;
}

Value to_heads(Builder& b, const Value& x, int64_t heads) {
  require_rank(x, "an input of attention", 3);
  return b.transpose(split_heads(b, x, heads), {0, 2, 1, 3});
}

Value from_heads(Builder& b, const Value& x) {
  return merge_heads(b, b.transpose(x, {0, 2, 1, 3}));
}

Attributes with_given_scale(Attributes attrs, const Attributes& given) {
  if (given[attr::scale] != 0) attrs.set(attr::scale, given[attr::scale]);
  return attrs;
}

Value fitted_to_keys(Builder& b, const Value& mask, const Dim& keys) {
  if (!mask || mask.dim(-1) == keys) return mask;
  return b.pad(mask, {0, keys - mask.dim(-1)}, Value(), {-1});
}

}  // namespace plait
