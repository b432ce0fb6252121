#include "ops/groups.h"
#include "ops/ml/families.h"

namespace plait {

void register_ml_ops(OpRegistry& r) {
  register_ml_encoding_ops(r);
  register_ml_feature_ops(r);
  register_ml_hashing(r);
  register_ml_linear_ops(r);
  register_ml_map_ops(r);
  register_ml_svm_ops(r);
  register_ml_tokenizer(r);
  register_ml_tree_ops(r);
}

}  // namespace plait
