// Every op that plait comes with, wherever it is defined.
#include "extensions/bpe/ops.h"
#include "autodiff/pull_back.h"
#include "extensions/transducer/transducer.h"
#include "ir/registry.h"
#include "ops/groups.h"

namespace plait {
namespace {

struct DeclaredOp {
  const char* domain;
  const char* signature;
};

constexpr DeclaredOp kDeclaredOps[] = {
#include "op_signatures.inc"
};

}  // namespace

void register_built_in_ops(OpTable& r) {
  for (const DeclaredOp& op : kDeclaredOps) r.declare(op.domain, op.signature);
  register_constant_ops(r);
  register_math_ops(r);
  register_tensor_ops(r);
  register_flow_ops(r);
  register_nn_ops(r);
  register_text_ops(r);
  register_ml_ops(r);
  register_contrib_ops(r);
  register_graphcore_ops(r);
  register_training_ops(r);
  register_differentiating_ops(r);
  bpe::register_tokenizer_ops(r);
  transducer::register_transducer(r);
}

}  // namespace plait
