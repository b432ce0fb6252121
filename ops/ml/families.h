// The ops of ai.onnx.ml. Each takes the attributes of all its versions.
#pragma once

#include "ir/op.h"

namespace plait {

void register_ml_encoding_ops(OpRegistry& r);
void register_ml_feature_ops(OpRegistry& r);
void register_ml_hashing(OpRegistry& r);
void register_ml_linear_ops(OpRegistry& r);
void register_ml_map_ops(OpRegistry& r);
void register_ml_svm_ops(OpRegistry& r);
void register_ml_tokenizer(OpRegistry& r);
void register_ml_tree_ops(OpRegistry& r);

}  // namespace plait
