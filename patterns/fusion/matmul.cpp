#include "patterns/fusion/matmul.h"

#include <cmath>

#include "builder/scope.h"
#include "ir/axes.h"
#include "patterns/fusion/epilogue.h"
#include "patterns/fusion/fused_ops.h"
#include "patterns/matching.h"
#include "patterns/op_handles.h"

namespace plait {
namespace {

void matmul_shape(ShapeContext& c) {
  c.set_dtype(0, c.attrs().has(attr::dtype) ? c.attrs()[attr::dtype] : c.dtype(Left));
  const Fact a(DType::Float32, ordered(c.shape(Left), c.attrs(), attr::a_order));
  const Fact b(DType::Float32, c.attrs().has(attr::bits)
                                   ? Dims{c.attrs()[attr::depth], c.shape(Right)[0]}
                                   : ordered(c.shape(Right), c.attrs(), attr::b_order));
  finish_product_shape(c, shape_by_rule(op::MatMul, {}, {a, b}));
}

Value add_matmul(Builder& b, const Value& left, const Value& right) {
  if (left.rank() >= 2 && right.rank() >= 2)
    return Scope::of(b).add(fused_matmul_op(), {left, right});
  // A vector is a matrix with one row or column, which the result then lacks.
  const Value rows = left.rank() == 1 ? b.unsqueeze(left, {0}) : left;
  const Value columns = right.rank() == 1 ? b.unsqueeze(right, {1}) : right;
  Ints dropped;
  if (left.rank() == 1) dropped.push_back(-2);
  if (right.rank() == 1) dropped.push_back(-1);
  return b.squeeze(Scope::of(b).add(fused_matmul_op(), {rows, columns}), dropped);
}

// A Gemm is taken before it is decomposed, which would make a transposed copy of its weight.
Replacement lower_matmul(Rewriter& b, const NodeRef& node, const FusionTarget& target) {
  const bool suits =
      node.is(op::Gemm) ? all_ranked_floats(node) : target.multiplies(node.output().dtype());
  if (!suits || !node.output().type().shape) return std::nullopt;
  return add_fused_matmul(b, node, node.inputs());
}

Replacement read_transposes_in_place(Rewriter& b, const NodeRef& node, const FusionTarget& target) {
  if (!is_float(node.input(Right).dtype())) return std::nullopt;
  std::vector<Value> inputs = node.inputs();
  Attributes attrs = node.attrs();
  const auto absorb = [&](Value& operand, std::string_view order) {
    Attributes changed = attrs;
    const std::optional<Value> source = absorb_transpose(operand, changed, order, 2);
    if (!source) return;
    const Ints batch = first_axes(operand.rank() - 2);
    const bool keeps_batches = std::equal(batch.begin(), batch.end(), changed.ints(order).begin());
    if (keeps_batches || target.permutes_batches)
      std::tie(operand, attrs) = std::pair(*source, changed);
  };
  absorb(inputs[Right], attr::b_order);
  // Against one matrix, a batch of rows is worth a copy that makes it one large product.
  if (inputs[Left].rank() == 2 || inputs[Right].rank() > 2) absorb(inputs[Left], attr::a_order);
  if (inputs == node.inputs()) return std::nullopt;
  return Scope::of(b).add(fused_matmul_op(), inputs, attrs);
}

// c * (a @ b) -> a product with alpha = c.
Replacement fuse_scale(Rewriter& b, const NodeRef& node) {
  if (node.output().dtype() != DType::Float32) return std::nullopt;
  const std::optional<WithNumber> scaling = as_scaling(node);
  const std::optional<NodeRef> source =
      scaling ? b.sole_producer(scaling->value, op::fused::MatMul) : std::nullopt;
  if (!source || node_of(*source).inputs.size() > Bias || source->attrs().has(attr::activation))
    return std::nullopt;
  const double alpha = scaling->number * source->attrs()[attr::alpha];
  // Partial sums are scaled one by one, which a factor near overflow or underflow would show.
  if (!(1e-10 < std::abs(alpha) && std::abs(alpha) < 1e10)) return std::nullopt;
  return Scope::of(b).add(fused_matmul_op(), source->inputs(),
                          Attributes(source->attrs()).set(attr::alpha, alpha));
}

}  // namespace

const Op& fused_matmul_op() {
  static const Op op = Op(op::fused::MatMul).shape(matmul_shape);
  return op;
}

std::optional<Value> add_fused_matmul(Builder& b, const NodeRef& node,
                                      const std::vector<Value>& inputs) {
  if (node.is(op::MatMul)) return add_matmul(b, inputs[0], inputs[1]);
  const Attributes& given = node.attrs();
  if (node.input(2) && given[attr::beta] != 1) return std::nullopt;
  Attributes attrs{{attr::alpha, given[attr::alpha]}};
  if (given[attr::transA]) attrs.set(attr::a_order, {1, 0});
  if (given[attr::transB]) attrs.set(attr::b_order, {1, 0});
  const Value result = Scope::of(b).add(fused_matmul_op(), {inputs[0], inputs[1]}, attrs);
  return node.input(2) ? b.add(result, inputs[2]) : result;
}

void add_matmul_patterns(PatternSet& set, const FusionTarget& target) {
  const auto for_target = [&](auto pattern) {
    return [=](Rewriter& b, const NodeRef& node) { return pattern(b, node, target); };
  };
  set.push_back({"fast-matmul", {op::MatMul, op::Gemm}, for_target(lower_matmul)});
  set.push_back({"transposes-as-views", {op::fused::MatMul}, for_target(read_transposes_in_place)});
  set.push_back({"fuse-scale", {op::Mul, op::Div}, fuse_scale});
}

}  // namespace plait
