// Products of bytes on cuBLAS's integer kernels, and with block-quantised weights.
#include "builder/scope.h"
#include "ir/axes.h"
#include "patterns/matching.h"
#include "plait/op/shape_context.h"
#include "runtime/cuda/blas.h"
#include "runtime/cuda/dnn.h"
#include "runtime/cuda/op_handles.h"

namespace plait::cuda {
namespace {

// Bytes

void byte_product_shape(ShapeContext& c) {
  Dims shape = c.shape(0);
  require(may_equal(shape.back(), c.shape(1)[1]), "cannot multiply {} by {} rows of weights", shape,
          c.shape(1)[1]);
  shape.back() = c.shape(1)[0];
  c.set_shape(0, shape);
}

void byte_product_kernel(KernelContext& c) {
  const Tensor &a = c.input(0), &w = c.input(1);
  const Products products{a.size() / w.dim(1), w.dim(1), w.dim(0), false, /*transposes_b=*/true};
  multiply_on_cublas(products, a, w, c.output(), false);
}

// cuBLAS multiplies signed bytes, so unsigned ones and their zero points become 128 less. Then
// sum((a - i) * (w - j)) = sum(a * w) - j * sum(a) - i * sum(w - j).
Replacement multiply_bytes(Rewriter& b, const NodeRef& node) {
  static const Op op = Op(op::cuda::ByteMatMul).shape(byte_product_shape);
  enum { A, W, AZero, WZero };
  const Tensor* weights = known_value(node.input(W));
  if (!weights || weights->rank() != 2 || weights->size() == 0 || weights->dim(0) % 4 != 0 ||
      weights->dim(1) % 4 != 0 || node.input(A).rank() < 2)
    return std::nullopt;
  for (const int i : {A, W}) {
    const Value zero = node.input(i + AZero);
    if (node.input(i).dtype() != DType::Int8 && node.input(i).dtype() != DType::UInt8)
      return std::nullopt;
    if (zero && (zero.rank() > 1 || (i == A && product(zero.shape()) != 1))) return std::nullopt;
  }
  const auto as_signed = [&](const Value& x, int operand) {
    const Value wide = x ? b.cast(x, DType::Int32) : scalar(b, 0, DType::Int32);
    return node.input(operand).dtype() == DType::UInt8 ? wide - 128 : wide;
  };
  const Value a = b.cast(as_signed(node.input(A), A), DType::Int8), w = as_signed(node.input(W), W);
  const Value a_zero = as_signed(node.input(AZero), A), w_zero = as_signed(node.input(WZero), W);
  Value sums = Scope::of(b).add(op, {a, b.transpose(b.cast(w, DType::Int8), {1, 0})});
  const bool is_centred = weights->dtype() == DType::Int8 &&
                          (!node.input(WZero) || uniform_value(node.input(WZero)) == 0);
  if (!is_centred) sums = sums - w_zero * b.reduce_sum(b.cast(a, DType::Int32), {-1});
  return sums - a_zero * b.reduce_sum(w - w_zero, {0}, {.keepdims = false});
}

// Blocks. The gradient has dy in the place of a.

enum Input { Rows, Packed, Scales, ZeroPoints, BlockOf, Bias };

bool has_plain_blocks(const NodeRef& node) {
  const Attributes& attrs = node.attrs();
  const int64_t size = attrs[attr::block_size], bits = attrs[attr::bits], columns = attrs[attr::N];
  if (size <= 0 || size % 8 != 0 || attrs[attr::K] > INT32_MAX / 8 || node.input(BlockOf) ||
      node.input(Bias) || !cublas_has(node.output().dtype()) || size_of(node.output().dtype()) > 4)
    return false;
  const int64_t blocks = pieces_for(attrs[attr::K], size);
  const auto has = [&](Input i, int64_t count) {
    return fact_of(node.input(i)).has_static_shape() && product(node.input(i).shape()) == count;
  };
  const Value zeros = node.input(ZeroPoints);
  return has(Packed, columns * blocks * size * bits / 8) && has(Scales, columns * blocks) &&
         (!zeros ||
          has(ZeroPoints,
              columns * (is_float(zeros.dtype()) ? blocks : pieces_for(blocks * bits, 8))));
}

Replacement add_bias_apart(Rewriter& b, const NodeRef& node) {
  if (!node.input(Bias)) return std::nullopt;
  return b.add(with_input(b, node, Bias, {}), node.input(Bias));
}

// For many rows, the weights become floats for the time of one product.
void block_product_kernel(KernelContext& c, bool is_gradient, bool tf32) {
  const Attributes& attrs = c.attrs();
  const kernels::BlockWeights w{.packed = c.input(Packed).data<uint8_t>(),
                                .scales = array_of(c.input(Scales)),
                                .zeros = optional_array(c, ZeroPoints),
                                .columns = attrs[attr::N],
                                .depth = attrs[attr::K],
                                .blocks = pieces_for(attrs[attr::K], attrs[attr::block_size]),
                                .block_size = static_cast<int>(attrs[attr::block_size]),
                                .bits = static_cast<int>(attrs[attr::bits])};
  const Tensor& a = c.input(Rows);
  Tensor& y = c.output();
  const int64_t rows = a.size() / a.dim(-1);
  if (!is_gradient && rows <= kernels::kMostBlockRows)
    return launch(kernels::MultiplyBlocks{w, array_of(a), array_of(y), static_cast<int>(rows)});
  const Tensor floats = temporary(a.dtype(), {w.columns, w.depth});
  launch(kernels::Dequantize{w, array_of(floats)});
  multiply_on_cublas({rows, a.dim(-1), y.dim(-1), false, !is_gradient}, a, floats, y, tf32);
}

}  // namespace

void add_quantized_products(Rules& rules, bool tf32) {
  rules.fusions.push_back({"integer-matmul", {op::MatMulInteger}, multiply_bytes});
  add_aligned(rules, op::cuda::ByteMatMul, byte_product_kernel);
  rules.fusions.push_back({"coded-weights", {op::microsoft::MatMulNBits}, add_bias_apart});
  for (const bool is_gradient : {false, true}) {
    const auto kernel = [=](KernelContext& c) { block_product_kernel(c, is_gradient, tf32); };
    rules.add(is_gradient ? op::MatMulNBitsGrad : op::microsoft::MatMulNBits, kernel)
        .only_if(has_plain_blocks);
  }
}

}  // namespace plait::cuda
