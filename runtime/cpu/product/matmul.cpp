// The kernel of fused.MatMul.
#include "patterns/fusion/matmul.h"

#include "base/parallel.h"
#include "patterns/fusion/epilogue.h"
#include "runtime/cpu/product/bfloat16_gemm.h"
#include "runtime/cpu/product/gemm.h"
#include "runtime/cpu/product/matrix_stack.h"
#include "runtime/cpu/rules.h"

namespace plait::cpu {
namespace {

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

}  // namespace

void add_matmul(Rules& rules) {
  rules.lowered_ops.insert(rules.lowered_ops.end(), {"MatMul", "Gemm"});
  add_matmul_patterns(rules.fusions, kTarget);
  rules.kernels.push_back(
      {"fused.MatMul", [](const NodeRef& node, std::vector<bool>& absorbed) -> Kernel {
         return MatMulKernel(node, absorbed);
       }});
}

}  // namespace plait::cpu
