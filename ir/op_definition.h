// All that is known of an op.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/signature.h"
#include "op_handles.h"
#include "plait/op/definition.h"

namespace plait {

/// The facts of the inputs of the named body, captures aside, that hold every time it runs.
using BodyRule = std::function<std::vector<Fact>(const ShapeContext&, std::string_view body)>;

/// What stands behind every OpDef.
struct Op final : OpDef {
  /// "ai.onnx", "plait" or another. Outside those two, the name starts with the domain.
  std::string domain;
  Signature signature;
  ShapeRule shape_rule;
  Kernel reference_kernel;
  Kernel cuda_kernel;
  Decomposition decomposition;
  GradientRule gradient_rule;
  std::string no_gradient_reason;
  BodyRule body_rule;
  OutputCountRule output_count_rule;
  unsigned traits = 0;
  /// A bit for each input of which only the type and shape are read. Bit 63 covers all later ones.
  uint64_t shape_only_inputs = 0;

  // Out of line, since they are large and most files would compile them.
  Op();
  Op(const Op&);
  Op(Op&&) noexcept;
  Op& operator=(const Op&);
  Op& operator=(Op&&) noexcept;
  ~Op();
  /// An op of plait's own, or of the domain that its name starts with, as in "ai.onnx.ml.Scaler".
  explicit Op(std::string_view signature_text);
  explicit Op(const PrivateOp& op) : Op(op.signature) {}

  Op& shape(ShapeRule rule) override;
  Op& kernel(Kernel rule) override;
  Op& cuda(Kernel rule) override;
  Op& decompose(Decomposition rule) override;
  Op& gradient(GradientRule rule) override;
  Op& no_gradient(std::string reason) override;
  Op& output_count(OutputCountRule rule) override;
  Op& with(Trait trait) override;
  Op& shape_only(size_t input) override;
  Op& bodies(BodyRule rule);

  const std::string& name() const { return signature.name; }
  bool is(OpHandle op) const { return name() == op; }
  bool has(Trait trait) const { return traits & static_cast<unsigned>(trait); }
  bool reads_only_shape_of(size_t input) const {
    return shape_only_inputs >> (input < 63 ? input : 63) & 1;
  }
  bool has_bodies() const { return static_cast<bool>(body_rule); }
};

/// For the few built-in ops that need more than a custom one can say, such as bodies.
inline Op& as_op(OpDef& definition) {
  return static_cast<Op&>(definition);
}

}  // namespace plait
