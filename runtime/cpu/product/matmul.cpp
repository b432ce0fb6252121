// The kernel of fused.MatMul.
#include "patterns/fusion/matmul.h"

#include "base/parallel.h"
#include "patterns/fusion/epilogue.h"
#include "runtime/cpu/op_handles.h"
#include "runtime/cpu/product/block_weights.h"
#include "runtime/cpu/product/matrix_stack.h"
#include "runtime/cpu/product/operands.h"
#include "runtime/cpu/product/product.h"
#include "runtime/cpu/rules.h"
#include "runtime/cpu/thread_memory.h"

namespace plait::cpu {
namespace {

class MatMulKernel {
 public:
  MatMulKernel(const NodeRef& node, std::vector<bool>& absorbed)
      : a_order_(node.attrs().ints_or(attr::a_order, {})),
        b_order_(node.attrs().ints_or(attr::b_order, {})),
        alpha_(static_cast<float>(node.attrs()[attr::alpha])),
        activation_(activation_of(node.attrs())),
        precision_(precision_of(node)) {
    const Tensor* w = known_value(node.input(Right));
    if (node.attrs().has(attr::bits)) {
      weights_.emplace(absorb_blocks(node, {Right, RightZero, RightScale}, absorbed).matrix());
    } else if (w && w->rank() == 2 && w->size() > 0) {
      WeightMatrix matrix = absorb_weights(node, absorbed);
      const MatrixStack b(w->shape(), b_order_, {});
      matrix.values = b.view(*w, 0);
      matrix.depth = b.rows;
      matrix.columns = b.columns;
      matrix.sources = {*w};
      if (node.input(RightZero)) matrix.sources.push_back(*known_value(node.input(RightZero)));
      weights_.emplace(matrix);
    }
  }

  void operator()(KernelContext& c) const {
    const Operands& operands = state_for_shapes<Operands>(c, [&] { return arrange(c); });
    const auto& [a, b] = operands;
    Epilogue epilogue = epilogue_of(c, activation_);
    epilogue.alpha = alpha_;
    const int64_t count = std::ssize(a.offsets), columns = epilogue.stride;
    const Panels shared = weights_ ? Panels(*weights_) : round_if_it_pays(c, operands);
    const auto multiply_range = [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const bool packs_bytes = !weights_ && is_integer(c.input(Right).dtype());
        const Panels packed = packs_bytes ? pack_bytes(c, b, i) : shared;
        multiply({.m = a.rows,
                  .n = columns,
                  .k = a.columns,
                  .a = a.view(c.input(Left), i),
                  .a_zero = left_zero_of(c),
                  .b = packed.format ? MatrixView{} : b.view(c.input(Right), i),
                  .packed_b = packed,
                  .epilogue = epilogue.from(i * a.rows, 0)});
      }
    };
    // Threads take whole products if there are enough to go round, and else share each.
    if (count == 1 || (count % thread_limit() != 0 && count < 4 * thread_limit()))
      return multiply_range(0, count);
    parallel_for(count, (a.rows * columns + 64) * (a.columns + 8) / 8, multiply_range);
  }

 private:
  struct Operands {
    MatrixStack a, b;
  };

  Operands arrange(const KernelContext& c) const {
    const Tensor& a = c.input(Left);
    const Shape& b_shape = c.input(Right).shape();
    // Rows that lie one after another, against one matrix, are one product.
    if ((weights_ || b_shape.size() == 2) && a_order_.empty()) {
      const int64_t rows = product(std::span(a.shape()).first(a.rank() - 1));
      return {MatrixStack({rows, a.dim(-1)}, {}, {}), MatrixStack(b_shape, b_order_, {})};
    }
    const auto batch = std::span(c.output().shape()).first(c.output().rank() - 2);
    return {MatrixStack(a.shape(), a_order_, batch), MatrixStack(b_shape, b_order_, batch)};
  }

  // A right-hand operand that changes is packed in each run, which enough rows must pay for.
  Panels round_if_it_pays(const KernelContext& c, const Operands& operands) const {
    constexpr int64_t kFewestRows = 32;
    const auto& [a, b] = operands;
    if (precision_ == DType::Float32 || a.offsets.size() > 1 || a.rows < kFewestRows) return {};
    const WeightMatrix matrix{.values = b.view(c.input(Right), 0),
                              .depth = b.rows,
                              .columns = b.columns,
                              .precision = precision_};
    const WeightFormat& format = *format_for(matrix);
    if (&format == &simd::float32_format()) return {};
    return pack(format, matrix, c.scratch(packed_bytes(format, matrix)));
  }

  // Bytes have no tile that reads them where they lie.
  static Panels pack_bytes(const KernelContext& c, const MatrixStack& b, int64_t index) {
    static thread_local ThreadMemory memory;
    WeightMatrix matrix{
        .values = b.view(c.input(Right), index), .depth = b.rows, .columns = b.columns};
    if (c.has_input(RightZero)) matrix.zero_points = c.input(RightZero).astype(DType::Float32);
    const WeightFormat& format = *format_for(matrix);
    return pack(format, matrix, memory.bytes(packed_bytes(format, matrix)));
  }

  Ints a_order_, b_order_;
  float alpha_;
  simd::MapFunction activation_;
  DType precision_;
  std::optional<PackedWeights> weights_;
};

}  // namespace

void add_matmul(Rules& rules) {
  rules.lowered_ops.insert(rules.lowered_ops.end(), {op::MatMul, op::Gemm});
  add_matmul_patterns(rules.fusions, kTarget);
  rules.kernels.push_back(
      {op::fused::MatMul, [](const NodeRef& node, std::vector<bool>& absorbed) -> Kernel {
         return MatMulKernel(node, absorbed);
       }});
}

}  // namespace plait::cpu
