// ONNX's Adam, Momentum and Adagrad, as one of plait's own updates for each tensor.
//
// Inputs: the rate, the count T, then all tensors, all gradients, and all of each kind of state.
// Outputs: the new tensors and state, grouped in the same way.
#include "ops/op_kit.h"
#include "ops/training/families.h"

namespace plait {
namespace {

constexpr int kFirstTensor = 2;

int tensor_count(int input_count, int states) {
  const int given = input_count - kFirstTensor, roles = states + 2;
  require(given > 0 && given % roles == 0,
          "needs {} inputs for each tensor that it updates, got {} in all", roles, given);
  return given / roles;
}

Results update_each(Builder& b, const OpCall& c, std::string_view update, int states,
                    const Value& step, const Attributes& attrs) {
  const int count = tensor_count(std::ssize(c.inputs), states);
  Results results = std::vector<Value>((states + 1) * count);
  for (int i = 0; i < count; ++i) {
    const auto in_role = [&](int role) { return c.inputs[kFirstTensor + role * count + i]; };
    Operands inputs = {in_role(0)};
    for (int state = 0; state < states; ++state) inputs.push_back(in_role(2 + state));
    inputs.insert(inputs.end(), {in_role(1), c.input(0), step});
    const Results updated = b.op(update, inputs, attrs);
    for (int role = 0; role <= states; ++role) results[role * count + i] = updated[role];
  }
  return results;
}

Results decompose_adam(Builder& b, const OpCall& c) {
  return update_each(b, c, op::AdamUpdate, 2, c.input(1), c.attrs);
}

// Unlike Adam's, the T of these two is 0 on the first update.
Results decompose_adagrad(Builder& b, const OpCall& c) {
  return update_each(b, c, op::AdagradUpdate, 1, b.add(c.input(1), 1), c.attrs);
}

Results decompose_momentum(Builder& b, const OpCall& c) {
  const std::string& mode = c.attrs[attr::mode];
  require(mode == "standard" || mode == "nesterov",
          "mode must be \"standard\" or \"nesterov\", got \"{}\"", mode);
  Attributes attrs = c.attrs;
  attrs.erase(attr::mode).set(attr::nesterov, mode == "nesterov");
  return update_each(b, c, op::MomentumUpdate, 1, b.add(c.input(1), 1), attrs);
}

void define_optimizer(OpRegistry& r, OpHandle op, int states, const Decomposition& decomposition) {
  r.define(op)
      .output_count([states](const ShapeContext& c) {
        return (states + 1) * tensor_count(c.input_count(), states);
      })
      .decompose(decomposition);
}

}  // namespace

void register_onnx_optimizers(OpRegistry& r) {
  define_optimizer(r, op::training::Adam, 2, decompose_adam);
  define_optimizer(r, op::training::Adagrad, 1, decompose_adagrad);
  define_optimizer(r, op::training::Momentum, 1, decompose_momentum);
}

}  // namespace plait
