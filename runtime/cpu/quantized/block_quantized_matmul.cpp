// The rewrites that give fused.MatMul weights of 4 or 8 bits in blocks, as the file has them.
#include "builder/scope.h"
#include "ir/axes.h"
#include "patterns/fusion/matmul.h"
#include "patterns/matching.h"
#include "patterns/op_handles.h"
#include "runtime/cpu/op_handles.h"
#include "runtime/cpu/product/block_weights.h"
#include "runtime/cpu/rules.h"
#include "runtime/cpu/simd/matrices.h"
#include "runtime/cpu/simd/rows.h"

namespace plait::cpu {
namespace {

bool suits_kernel(const Value& a, int64_t bits, int64_t block_size) {
  return is_narrow_float(a.dtype()) && a.rank() > 0 && BlockWeights::suit(bits, block_size);
}

Value emit(Builder& b, const Value& a, const BlockWeights& w) {
  Attributes attrs{{attr::depth, w.depth}, {attr::bits, w.bits}};
  if (w.precision != DType::Float32) attrs.set(attr::precision, w.precision);
  const auto [values, zeros, scales] = w.constants(b);
  const Value y = Scope::of(b).add(
      fused_matmul_op(), {as_type(b, a, DType::Float32), values, {}, {}, {}, zeros, scales}, attrs);
  return as_type(b, y, a.dtype());
}

// What does not fit here is left to the decomposition, which also reports what is wrong.
Replacement lower_matmul_n_bits(Rewriter& b, const NodeRef& node, DType precision) {
  enum { A, Packed, BlockScales, ZeroPoints, BlockOf, Addend };
  const Attributes& attrs = node.attrs();
  if (!suits_kernel(node.input(A), attrs[attr::bits], attrs[attr::block_size]) ||
      node.input(BlockOf))
    return std::nullopt;
  std::optional<BlockWeights> w = BlockWeights::from(
      {node.input(Packed), node.input(ZeroPoints), node.input(BlockScales)}, attrs[attr::N],
      attrs[attr::K], attrs[attr::bits], attrs[attr::block_size]);
  if (!w) return std::nullopt;
  w->precision = precision;
  const Value y = emit(b, node.input(A), *w);
  return node.input(Addend) ? y + node.input(Addend) : y;
}

Replacement multiply_float_rows(Rewriter& b, const NodeRef& node) {
  return lower_matmul_n_bits(b, node, DType::Float32);
}

Replacement multiply_quantized_rows(Rewriter& b, const NodeRef& node) {
  if (node.attrs()[attr::accuracy_level] != kAllowsInt8) return std::nullopt;
  return lower_matmul_n_bits(b, node, DType::Int8);
}

Tensor transposed_floats(const Tensor& matrix, float shift = 0) {
  const Tensor from = matrix.astype(DType::Float32);
  Tensor to = Tensor::uninitialized(DType::Float32, {from.dim(1), from.dim(0)});
  simd::transpose(from.data<float>(), from.dim(1), to.data<float>(), from.dim(0), from.dim(0),
                  from.dim(1));
  simd::normalize(to.data<float>(), -shift, 1, nullptr, nullptr, to.data<float>(), to.size());
  return to;
}

// a @ DequantizeLinear(4-bit weights, in blocks along the depth).
Replacement keep_weights_in_blocks(Rewriter& b, const NodeRef& matmul) {
  const std::optional<NodeRef> source = producer(matmul.input(1), op::DequantizeLinear);
  const Tensor* w = source ? known_value(source->input(0)) : nullptr;
  if (!w || w->rank() != 2 || w->size() == 0) return std::nullopt;
  if (w->dtype() != DType::Int4 && w->dtype() != DType::UInt4) return std::nullopt;
  const int64_t block_size = source->attrs()[attr::block_size];
  const int64_t depth = w->dim(0), columns = w->dim(1);
  if (!suits_kernel(matmul.input(0), 4, block_size)) return std::nullopt;
  const Shape per_block{pieces_for(depth, block_size), columns};
  const auto known = [&](int input) {
    const Tensor* tensor = known_value(source->input(input));
    return tensor && tensor->shape() == per_block ? tensor : nullptr;
  };
  if (!known(1) || (source->input(2) && !known(2))) return std::nullopt;
  if (normalize_axis(source->attrs()[attr::axis], 2) != 0) return std::nullopt;

  const int shift = w->dtype() == DType::Int4 ? 8 : 0;
  const Tensor numbers = w->astype(DType::Int8);
  Tensor values(DType::UInt8, {columns, per_block[0], block_size / 2});
  uint8_t* bytes = values.data<uint8_t>();
  for (int64_t k = 0; k < depth; ++k) {
    const int8_t* row = numbers.data<int8_t>() + k * columns;
    for (int64_t j = 0; j < columns; ++j)
      bytes[j * (values.size() / columns) + k / 2] |= (row[j] + shift) << (k % 2 * 4);
  }
  const Tensor zeros =
      source->input(2) ? transposed_floats(*known(2), shift) : Tensor::scalar<float>(shift);
  return emit(b, matmul.input(0), {values, zeros, transposed_floats(*known(1)), depth, 4});
}

}  // namespace

void add_block_quantized_matmul(Rules& rules) {
  rules.lowered_ops.emplace_back(op::microsoft::MatMulNBits);
  rules.opening.push_back({"coded-weights", {op::MatMul}, keep_weights_in_blocks});
  rules.fusions.push_back({kQuantizeRows, {op::microsoft::MatMulNBits}, multiply_quantized_rows});
  rules.fusions.push_back({"coded-weights", {op::microsoft::MatMulNBits}, multiply_float_rows});
}

}  // namespace plait::cpu
