#include "ops/contrib/families.h"
#include "ops/groups.h"

namespace plait {

void register_contrib_ops(OpRegistry& r) {
  register_contrib_aliases(r);
  register_contrib_attention(r);
  register_contrib_block_quantized(r);
  register_contrib_experts(r);
  register_contrib_crops(r);
  register_contrib_distances(r);
  register_contrib_fused(r);
  register_contrib_grouped_attention(r);
  register_contrib_normalization(r);
  register_contrib_quantized(r);
}

}  // namespace plait
