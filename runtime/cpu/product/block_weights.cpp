#include "runtime/cpu/product/block_weights.h"

#include <algorithm>

#include "builder/scope.h"
#include "ir/axes.h"
#include "runtime/cpu/op_handles.h"
#include "runtime/cpu/product/operands.h"

namespace plait::cpu {

// A block is a whole number of 32-bit lanes, and fits the cache when it is unpacked.
bool BlockWeights::suit(int64_t bits, int64_t block_size) {
  constexpr int64_t kBlockMultiple = 8, kLargestBlock = 256;
  return (bits == 4 || bits == 8) && block_size > 0 && block_size % kBlockMultiple == 0 &&
         block_size <= kLargestBlock;
}

std::optional<BlockWeights> BlockWeights::from(const Inputs& inputs, int64_t columns, int64_t depth,
                                               int64_t bits, int64_t block_size) {
  if (!suit(bits, block_size)) return std::nullopt;
  if (std::min(depth, columns) <= 0 || std::max(depth, columns) > INT32_MAX) return std::nullopt;
  const int64_t blocks = pieces_for(depth, block_size), block_bytes = block_size * bits / 8;
  const auto known = [&](const Value& input, int64_t size_of_column) {
    const Tensor* tensor = known_value(input);
    return tensor && tensor->size() == columns * size_of_column ? tensor : nullptr;
  };
  const auto& [values, zeros, scales] = inputs;
  if (values.dtype() != DType::UInt8 || !known(values, blocks * block_bytes) ||
      !known(scales, blocks))
    return std::nullopt;
  if (zeros) {
    const bool is_packed = zeros.dtype() == DType::UInt8;
    if (!known(zeros, is_packed ? pieces_for(blocks * bits, 8) : blocks)) return std::nullopt;
    if (!is_packed && !is_float(zeros.dtype())) return std::nullopt;
  }
  return BlockWeights{known_value(values)->reshaped({columns, blocks, block_bytes}),
                      zeros ? *known_value(zeros) : Tensor(), *known_value(scales), depth, bits};
}

BlockWeights::Inputs BlockWeights::constants(Builder& b) const {
  const bool has_zeros = zero_points.kind() != Kind::None;
  return {b.constant(values), has_zeros ? b.constant(zero_points) : Value(), b.constant(scales)};
}

WeightMatrix BlockWeights::matrix() const {
  const int64_t columns = values.dim(0);
  return {.values = {values.raw(), 1, values.size() / columns, DType::UInt8},
          .depth = depth,
          .columns = columns,
          .precision = precision,
          .zero_points = unpack_zero_points(zero_points, columns, values.dim(1), bits),
          .scales = scales.astype(DType::Float32),
          .block_size = values.dim(2) * 8 / bits,
          .bits = bits,
          .sources = {values, zero_points, scales}};
}

Tensor unpack_zero_points(const Tensor& given, int64_t columns, int64_t blocks, int64_t bits) {
  if (given.kind() == Kind::None) return Tensor::scalar<float>(1 << (bits - 1));
  if (given.dtype() != DType::UInt8) return given.astype(DType::Float32);
  Tensor zeros = Tensor::uninitialized(DType::Float32, {columns, blocks});
  float* to = zeros.data<float>();
  for (int64_t j = 0; j < columns; ++j) {
    const uint8_t* bytes = given.data<uint8_t>() + j * (given.size() / columns);
    for (int64_t bit = 0; bit < blocks * bits; bit += bits)
      *to++ = (bytes[bit / 8] >> (bit % 8)) & ((1 << bits) - 1);
  }
  return zeros;
}

BlockWeights absorb_blocks(const NodeRef& node, const std::array<int, 3>& inputs,
                           std::vector<bool>& absorbed) {
  const auto take = [&](int input) {
    if (!node.input(input)) return Tensor();
    absorbed[input] = true;
    return *known_value(node.input(input));
  };
  const Attributes& attrs = node.attrs();
  return {take(inputs[0]),    take(inputs[1]),   take(inputs[2]),
          attrs[attr::depth], attrs[attr::bits], precision_of(node)};
}

}  // namespace plait::cpu
