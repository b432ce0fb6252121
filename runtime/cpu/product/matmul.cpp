// cpu.MatMul: a matrix product that reads transposed operands in place, with an epilogue.
#include "base/parallel.h"
#include "builder/scope.h"
#include "patterns/matching.h"
#include "runtime/cpu/product/bfloat16_gemm.h"
#include "runtime/cpu/product/epilogue.h"
#include "runtime/cpu/product/gemm.h"
#include "runtime/cpu/product/matrix_stack.h"
#include "runtime/cpu/rules.h"

namespace plait::cpu {
namespace {

void matmul_shape(ShapeContext& c) {
  const Fact a(DType::Float32, ordered(c.shape(Left), c.attrs(), "a_order"));
  const Fact b(DType::Float32, ordered(c.shape(Right), c.attrs(), "b_order"));
  finish_product_shape(c, shape_by_rule("MatMul", {}, {a, b}));
}

const Op& matmul_op() {
  static const Op op =
      Op(message("cpu.MatMul<float32>(a, b, bias?, residual?; a_order: ints?, b_order: ints?, "
                 "alpha: float = 1, bfloat16: bool?, {}) -> y",
                 kEpilogueAttributes))
          .shape(matmul_shape);
  return op;
}

class MatMulKernel {
 public:
  MatMulKernel(const NodeRef& node, std::vector<bool>& absorbed)
      : a_order_(node.attrs().ints_or("a_order", {})),
        b_order_(node.attrs().ints_or("b_order", {})),
        alpha_(static_cast<float>(node.attrs().real("alpha"))),
        activation_(activation_of(node.attrs())),
        may_round_(node.attrs().has("bfloat16")) {
    const Tensor* weight = known_value(node.input(Right));
    if (!weight || weight->rank() != 2 || weight->size() == 0) return;
    const MatrixStack b(weight->shape(), b_order_, {});
    may_round_ &= b.rows >= kLeastBFloat16Depth;
    packed_ = (may_round_ ? pack_bfloat16_weight : pack_weight)(b.view(weight->data<float>(), 0),
                                                                b.rows, b.columns);
    absorbed[Right] = true;
  }

  void operator()(KernelContext& c) const {
    const Operands& operands = state_for_shapes<Operands>(c, [&] { return arrange(c); });
    const auto& [a, b] = operands;
    const int64_t count = std::ssize(a.offsets), size = a.rows * b.columns;
    // A right-hand operand that changes is rounded in each run, which enough rows must pay for.
    constexpr int64_t kFewestRowsToRound = 32;
    const bool pays = count == 1 && a.rows >= kFewestRowsToRound && b.rows >= kLeastBFloat16Depth;
    const bool rounds = may_round_ && (packed_ || pays);
    float* packed = packed_.get();
    if (rounds && !packed) {
      packed =
          static_cast<float*>(c.scratch(packed_bfloat16_size(b.rows, b.columns) * sizeof(float)));
      pack_bfloat16(b.view(c.input(Right).data<float>(), 0), b.rows, b.columns, packed);
    }
    const auto product = rounds ? multiply_bfloat16 : multiply;
    const auto multiply_range = [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        product({.m = a.rows,
                 .n = b.columns,
                 .k = a.columns,
                 .a = a.view(c.input(Left).data<float>(), i),
                 .b = packed ? MatrixView{} : b.view(c.input(Right).data<float>(), i),
                 .packed_b = packed,
                 .c = c.output().data<float>() + i * size,
                 .c_stride = b.columns,
                 .alpha = alpha_,
                 .bias = floats_or_null(c, Bias),
                 .residual = floats_or_null(c, Residual, i * size),
                 .activation = activation_});
      }
    };
    // Threads take whole products if there are enough to go round, and else share each.
    if (count == 1 || (count % thread_limit() != 0 && count < 4 * thread_limit()))
      return multiply_range(0, count);
    parallel_for(count, (size + 64) * (a.columns + 8) / 8, multiply_range);
  }

 private:
  struct Operands {
    MatrixStack a, b;
  };

  Operands arrange(const KernelContext& c) const {
    const Tensor& a = c.input(Left);
    const Shape& b_shape = c.input(Right).shape();
    // Rows that lie one after another, against one matrix, are one product.
    if (b_shape.size() == 2 && a_order_.empty()) {
      const int64_t rows = product(std::span(a.shape()).first(a.rank() - 1));
      return {MatrixStack({rows, a.dim(-1)}, {}, {}), MatrixStack(b_shape, b_order_, {})};
    }
    const auto batch = std::span(c.output().shape()).first(c.output().rank() - 2);
    return {MatrixStack(a.shape(), a_order_, batch), MatrixStack(b_shape, b_order_, batch)};
  }

  Ints a_order_, b_order_;
  float alpha_;
  simd::MapFunction activation_;
  bool may_round_;
  std::shared_ptr<float> packed_;
};

Replacement lower_matmul(Rewriter& b, const NodeRef& node) {
  if (!all_ranked_floats(node) || !node.output().type().shape) return std::nullopt;
  const Value left = node.input(0), right = node.input(1);
  if (left.rank() >= 2 && right.rank() >= 2) return Scope::of(b).add(matmul_op(), {left, right});
  // A vector is a matrix with one row or column, which the result then lacks.
  const Value rows = left.rank() == 1 ? b.unsqueeze(left, {0}) : left;
  const Value columns = right.rank() == 1 ? b.unsqueeze(right, {1}) : right;
  Ints dropped;
  if (left.rank() == 1) dropped.push_back(-2);
  if (right.rank() == 1) dropped.push_back(-1);
  return b.squeeze(Scope::of(b).add(matmul_op(), {rows, columns}), dropped);
}

// Taken before it is decomposed, which would make a transposed copy of its weight.
Replacement lower_gemm(Rewriter& b, const NodeRef& node) {
  if (!all_ranked_floats(node) || !node.output().type().shape) return std::nullopt;
  const Attributes& given = node.attrs();
  const double beta = given.real("beta");
  if (node.input(2) && beta != 1) return std::nullopt;
  Attributes attrs{{"alpha", given.real("alpha")}};
  if (given.flag("transA")) attrs.set("a_order", {1, 0});
  if (given.flag("transB")) attrs.set("b_order", {1, 0});
  const Value result = Scope::of(b).add(matmul_op(), {node.input(0), node.input(1)}, attrs);
  return node.input(2) ? b.add(result, node.input(2)) : result;
}

Replacement read_transposes_in_place(Rewriter& b, const NodeRef& node) {
  std::vector<Value> inputs = node.inputs();
  Attributes attrs = node.attrs();
  inputs[Right] = absorb_transpose(inputs[Right], attrs, "b_order", 2).value_or(inputs[Right]);
  // Against one matrix, a batch of rows is worth a copy that makes it one large product.
  if (inputs[Left].rank() == 2 || inputs[Right].rank() > 2) {
    inputs[Left] = absorb_transpose(inputs[Left], attrs, "a_order", 2).value_or(inputs[Left]);
  }
  if (inputs == node.inputs()) return std::nullopt;
  return Scope::of(b).add(matmul_op(), inputs, attrs);
}

// c * (a @ b) -> a product with alpha = c.
Replacement fuse_scale(Rewriter& b, const NodeRef& node) {
  const std::optional<WithNumber> scaling = as_scaling(node);
  const std::optional<NodeRef> source =
      scaling ? b.sole_producer(scaling->value, "cpu.MatMul") : std::nullopt;
  if (!source || node_of(*source).inputs.size() > Bias || source->attrs().has("activation"))
    return std::nullopt;
  const double alpha = scaling->number * source->attrs().real("alpha");
  // Partial sums are scaled one by one, which a factor near overflow or underflow would show.
  if (!(1e-10 < std::abs(alpha) && std::abs(alpha) < 1e10)) return std::nullopt;
  return Scope::of(b).add(matmul_op(), source->inputs(),
                          Attributes(source->attrs()).set("alpha", alpha));
}

}  // namespace

void add_matmul(Rules& rules) {
  rules.lowered_ops.insert(rules.lowered_ops.end(), {"MatMul", "Gemm"});
  rules.fusions.push_back({"fast-matmul", {"MatMul"}, lower_matmul});
  rules.fusions.push_back({"fast-matmul", {"Gemm"}, lower_gemm});
  rules.fusions.push_back({"transposes-as-views", {"cpu.MatMul"}, read_transposes_in_place});
  rules.fusions.push_back({"fuse-scale", {"Mul", "Div"}, fuse_scale});
  rules.kernels.push_back(
      {"cpu.MatMul", [](const NodeRef& node, std::vector<bool>& absorbed) -> Kernel {
         return MatMulKernel(node, absorbed);
       }});
}

}  // namespace plait::cpu
