// cpu.IntegerMatMul: MatMulInteger with constant weights, and an epilogue.
#include "builder/scope.h"
#include "runtime/cpu/elementwise/quantization.h"
#include "runtime/cpu/product/integer_weights.h"
#include "runtime/cpu/rules.h"

namespace plait::cpu {
namespace {

void integer_matmul_shape(ShapeContext& c) {
  const Fact a(DType::Float32, c.shape(Left)), w(DType::Float32, c.shape(Right));
  finish_integer_shape(c, shape_by_rule("MatMul", {}, {a, w}));
}

const Op& integer_matmul_op() {
  static const Op op =
      Op(integer_product_signature("cpu.IntegerMatMul")).shape(integer_matmul_shape);
  return op;
}

Kernel integer_matmul_kernel(const NodeRef& node, std::vector<bool>& absorbed) {
  absorbed[Right] = true;
  const IntegerWeights weights(*known_value(node.input(Right)),
                               zero_points_of(node.input(RightZero)));
  return [weights](KernelContext& c) {
    const int64_t rows = c.output().size() / c.output().dim(-1), words = rows * weights.row_words();
    const int64_t for_epilogue = IntegerEpilogue::floats_needed(c);
    auto* scratch = static_cast<float*>(c.scratch((for_epilogue + words + rows) * sizeof(float)));
    auto* row_sums = reinterpret_cast<int32_t*>(scratch + for_epilogue + words);
    const float* a = weights.words_of(c.input(Left), scratch + for_epilogue, row_sums);
    weights.multiply(a, nullptr, rows, IntegerEpilogue(c, weights.terms(), row_sums, scratch));
  };
}

Replacement lower_matmul_integer(Rewriter& b, const NodeRef& node) {
  if (node.input(1).rank() != 2 || !suits_integer_kernel(node, 1)) return std::nullopt;
  return Scope::of(b).add(integer_matmul_op(),
                          {node.input(0), node.input(1), {}, {}, node.input(2), node.input(3)});
}

// Dequantize(a) @ Dequantize(w) -> Cast(MatMulInteger(a, w)) * both scales.
Replacement multiply_before_dequantizing(Rewriter& b, const NodeRef& node) {
  const Attributes& attrs = node.attrs();
  const bool is_gemm = node.is("Gemm"), transposed = is_gemm && attrs.flag("transB");
  if (is_gemm && (attrs.flag("transA") || attrs.real("alpha") != 1 || attrs.real("beta") != 1))
    return std::nullopt;
  if (node.input(1).rank() != 2) return std::nullopt;
  const std::optional<QuantizedOperands> q = quantized_operands(b, node, transposed ? 0 : 1);
  if (!q) return std::nullopt;
  const Value w = transposed ? b.transpose(q->w, {1, 0}) : q->w;
  const Value y =
      b.cast(b.matmul_integer(q->a, w, q->a_zero, q->w_zero), DType::Float32) * q->scale;
  return node.input(2) ? y + node.input(2) : y;
}

}  // namespace

void add_integer_matmul(Rules& rules) {
  rules.lowered_ops.insert(rules.lowered_ops.end(), {"MatMulInteger", "QLinearMatMul"});
  rules.opening.push_back({"integer-matmul", {"MatMul", "Gemm"}, multiply_before_dequantizing});
  rules.fusions.push_back({"integer-matmul", {"MatMulInteger"}, lower_matmul_integer});
  rules.kernels.push_back({"cpu.IntegerMatMul", integer_matmul_kernel});
}

}  // namespace plait::cpu
