// The rewrites that give fused.MatMul weights of 4 or 8 bits in blocks, as the file has them.
#include <algorithm>

#include "builder/scope.h"
#include "ir/axes.h"
#include "patterns/fusion/matmul.h"
#include "patterns/matching.h"
#include "patterns/op_handles.h"
#include "runtime/cpu/elementwise/quantization.h"
#include "runtime/cpu/op_handles.h"
#include "runtime/cpu/rules.h"
#include "runtime/cpu/simd/matrices.h"
#include "runtime/cpu/simd/rows.h"

namespace plait::cpu {
namespace {

// A block is a whole number of 32-bit lanes, and fits the cache when it is unpacked.
constexpr int64_t kBlockMultiple = 8, kLargestBlock = 256;

bool suits_kernel(const Value& a, int64_t bits, int64_t block_size) {
  const bool is_narrow_float = is_float(a.dtype()) && a.dtype() != DType::Float64;
  return is_narrow_float && a.rank() > 0 && (bits == 4 || bits == 8) && block_size > 0 &&
         block_size % kBlockMultiple == 0 && block_size <= kLargestBlock;
}

Value emit(Builder& b, const Value& a, const Tensor& values, const Tensor& scales,
           const Tensor& zeros, int64_t depth, int64_t bits) {
  const auto floats = [&](const Tensor& x) { return b.constant(x.astype(DType::Float32)); };
  const std::vector<Value> inputs{
      as_type(b, a, DType::Float32), b.constant(values), {}, {}, {}, floats(zeros), floats(scales)};
  const Value y =
      Scope::of(b).add(fused_matmul_op(), inputs, {{attr::depth, depth}, {attr::bits, bits}});
  return as_type(b, y, a.dtype());
}

// Each column's zero points are packed into bytes of its own.
Tensor unpack_zero_points(const Tensor& packed, int64_t columns, int64_t blocks, int64_t bits) {
  Tensor zeros = Tensor::uninitialized(DType::Float32, {columns, blocks});
  const int mask = (1 << bits) - 1;
  for (int64_t j = 0; j < columns; ++j) {
    const uint8_t* bytes = bytes_of(packed) + j * (packed.size() / columns);
    for (int64_t i = 0; i < blocks; ++i) {
      const int64_t first_bit = i * bits;
      zeros.data<float>()[j * blocks + i] = (bytes[first_bit / 8] >> (first_bit % 8)) & mask;
    }
  }
  return zeros;
}

// What does not fit here is left to the decomposition, which also reports what is wrong.
Replacement lower_matmul_n_bits(Rewriter& b, const NodeRef& node) {
  enum { A, Packed, BlockScales, ZeroPoints, BlockOf, Addend };
  const Attributes& attrs = node.attrs();
  const int64_t depth = attrs[attr::K], columns = attrs[attr::N];
  const int64_t bits = attrs[attr::bits], block_size = attrs[attr::block_size];
  if (!suits_kernel(node.input(A), bits, block_size) || node.input(BlockOf)) return std::nullopt;
  if (std::min(depth, columns) <= 0 || std::max(depth, columns) > INT32_MAX) return std::nullopt;
  const int64_t blocks = pieces_for(depth, block_size);
  const auto known = [&](int input, int64_t size_of_column) {
    const Tensor* tensor = known_value(node.input(input));
    return tensor && tensor->size() == columns * size_of_column ? tensor : nullptr;
  };
  const Tensor* values = known(Packed, blocks * block_size * bits / 8);
  const Tensor* scales = known(BlockScales, blocks);
  if (!values || !scales) return std::nullopt;

  Tensor zeros = Tensor::scalar<float>(1 << (bits - 1));
  if (const Value given = node.input(ZeroPoints)) {
    const bool is_packed = given.dtype() == DType::UInt8;
    const Tensor* tensor = known(ZeroPoints, is_packed ? pieces_for(blocks * bits, 8) : blocks);
    if (!tensor || !(is_packed || is_float(given.dtype()))) return std::nullopt;
    zeros = is_packed ? unpack_zero_points(*tensor, columns, blocks, bits) : *tensor;
  }
  const Tensor shaped = values->reshaped({columns, blocks, block_size * bits / 8});
  const Value y = emit(b, node.input(A), shaped, *scales, zeros, depth, bits);
  return node.input(Addend) ? y + node.input(Addend) : y;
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
  return emit(b, matmul.input(0), values, transposed_floats(*known(1)), zeros, depth, 4);
}

}  // namespace

void add_block_quantized_matmul(Rules& rules) {
  rules.lowered_ops.emplace_back(op::microsoft::MatMulNBits);
  rules.opening.push_back({"coded-weights", {op::MatMul}, keep_weights_in_blocks});
  rules.fusions.push_back({"coded-weights", {op::microsoft::MatMulNBits}, lower_matmul_n_bits});
}

}  // namespace plait::cpu
