// cpu.Projection: a product with block-quantised weights, together with the RMS norm before it and
// the gate beside it. The rows are then normalised and quantised once, and threads meet once.
#include "builder/scope.h"
#include "patterns/fusion/epilogue.h"
#include "patterns/matching.h"
#include "runtime/cpu/op_handles.h"
#include "runtime/cpu/product/block_weights.h"
#include "runtime/cpu/product/operands.h"
#include "runtime/cpu/product/product.h"
#include "runtime/cpu/rules.h"

namespace plait::cpu {
namespace {

/// The first four inputs are those of any product.
enum Input {
  Zeros = Residual + 1,
  Scales,
  GateValues,
  GateZeros,
  GateScales,
  NormScale,
  InputCount
};

void projection_shape(ShapeContext& c) {
  const Fact a(DType::Float32, c.shape(Left));
  const Fact w(DType::Float32, Dims{c.attrs()[attr::depth], c.shape(Right)[0]});
  c.set_dtype(0, DType::Float32);
  finish_product_shape(c, shape_by_rule(op::MatMul, {}, {a, w}));
}

const Op& projection_op() {
  static const Op op = Op(op::cpu::Projection).shape(projection_shape);
  return op;
}

Kernel make_kernel(const NodeRef& node, std::vector<bool>& absorbed) {
  const Attributes& attrs = node.attrs();
  const PackedWeights weights(absorb_blocks(node, {Right, Zeros, Scales}, absorbed).matrix());
  std::optional<PackedWeights> gate;
  if (node.input(GateValues))
    gate.emplace(absorb_blocks(node, {GateValues, GateZeros, GateScales}, absorbed).matrix());
  const simd::MapFunction activation = activation_of(attrs, attr::gate_function);
  const auto epsilon = static_cast<float>(node.input(NormScale) ? attrs[attr::epsilon] : 0);
  return [=](KernelContext& c) {
    const Tensor& a = c.input(Left);
    const int64_t depth = a.dim(-1), columns = c.output().dim(-1);
    multiply({.m = a.size() / depth,
              .n = columns,
              .k = depth,
              .a = {a.raw(), depth, 1},
              .packed_b = weights,
              .epilogue = {.y = c.output().raw(),
                           .stride = columns,
                           .bias = floats_or_null(c, Bias),
                           .residual = floats_or_null(c, Residual)},
              .norm = {floats_or_null(c, NormScale), epsilon},
              .gate = {gate ? Panels(*gate) : Panels(), activation}});
  };
}

// The inputs and attributes of a Projection.
struct Parts {
  std::vector<Value> inputs;
  Attributes attrs;

  Value add(Builder& b, const NodeRef& named_after) const {
    return Scope::of(b).add(projection_op(), inputs, attrs, {.name = node_of(named_after).name});
  }
};

// If the node is a product with weights in blocks. Its activation is left out.
std::optional<Parts> parts_of(const NodeRef& node) {
  const Attributes& given = node.attrs();
  Parts parts{node.inputs(), given};
  if (node.is(op::fused::MatMul)) {
    if (!given.has(attr::bits) || given[attr::alpha] != 1 || given.has(attr::a_order) ||
        given.has(attr::b_order) || node.output().dtype() != DType::Float32)
      return std::nullopt;
    parts = {{node.input(Left), node.input(Right), node.input(Bias), node.input(Residual),
              node.input(RightZero), node.input(RightScale)},
             {{attr::bits, given[attr::bits]}, {attr::depth, given[attr::depth]}}};
    parts.attrs.set(attr::precision, precision_of(node));
  }
  parts.inputs.resize(InputCount);
  return parts;
}

// activation(a @ gate) * (a @ w) -> one Projection, if both take their rows in the same form.
Replacement fuse_gate(Rewriter& b, const NodeRef& mul) {
  for (const auto& [first, second] : both_orders(mul)) {
    const std::optional<NodeRef> gate = b.sole_producer(first, op::fused::MatMul);
    const std::optional<NodeRef> linear = b.sole_producer(second, op::fused::MatMul);
    if (!gate || !linear || linear->attrs().has(attr::activation)) continue;
    std::optional<Parts> parts = parts_of(*linear);
    if (!parts || !parts_of(*gate) || gate->input(Bias) || gate->input(Residual)) continue;
    if (gate->input(Left) != linear->input(Left) || precision_of(*gate) != precision_of(*linear) ||
        gate->input(Right).shape() != linear->input(Right).shape() ||
        gate->attrs()[attr::bits] != linear->attrs()[attr::bits] ||
        gate->attrs()[attr::depth] != linear->attrs()[attr::depth])
      continue;
    parts->inputs[GateValues] = gate->input(Right);
    parts->inputs[GateZeros] = gate->input(RightZero);
    parts->inputs[GateScales] = gate->input(RightScale);
    if (gate->attrs().has(attr::activation))
      parts->attrs.set(attr::gate_function, gate->attrs()[attr::function_floats]);
    return parts->add(b, *linear);
  }
  return std::nullopt;
}

// RMSNormalization(x) @ w -> one Projection.
Replacement fuse_norm(Rewriter& b, const NodeRef& product) {
  const std::optional<NodeRef> norm = b.sole_producer(product.input(Left), op::RMSNormalization);
  std::optional<Parts> parts = norm ? parts_of(product) : std::nullopt;
  if (!parts || parts->inputs[NormScale] || product.attrs().has(attr::activation))
    return std::nullopt;
  if (!all_ranked_floats(*norm) || node_of(*norm).outputs.size() != 1) return std::nullopt;
  const Value x = norm->input(0), scale = norm->input(1);
  const int64_t axis = norm->attrs()[attr::axis];
  const Dim depth = product.attrs()[attr::depth];
  if (axis != -1 && axis != x.rank() - 1) return std::nullopt;
  if (scale.shape() != Dims{depth} || !(x.dim(-1) == depth)) return std::nullopt;
  parts->inputs[Left] = x;
  parts->inputs[NormScale] = scale;
  parts->attrs.set(attr::epsilon, norm->attrs()[attr::epsilon]);
  return parts->add(b, product);
}

}  // namespace

void add_projection(Rules& rules) {
  rules.closing.push_back({"fuse-gate", {op::Mul}, fuse_gate});
  rules.closing.push_back({"fuse-norm", {op::fused::MatMul, op::cpu::Projection}, fuse_norm});
  rules.add_maker(op::cpu::Projection, make_kernel);
}

}  // namespace plait::cpu
