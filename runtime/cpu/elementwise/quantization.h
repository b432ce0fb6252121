// What the kernels for 8-bit tensors share. They work on unsigned bytes: see simd/integers.h.
#pragma once

#include "plait/op/kernel_context.h"
#include "plait/op/node.h"

namespace plait::cpu {

/// An int8 or uint8 tensor of known rank.
bool is_byte(const Value& value);
bool is_one_number(const Value& value);
/// Whether a QuantizeLinear or DequantizeLinear is between float32 and bytes, with one scale.
bool quantizes_plainly(const NodeRef& node);
bool dequantizes_plainly(const NodeRef& node);

/// Whether a MatMulInteger or ConvInteger has one zero point for its first operand, and constant
/// weights with one zero point or one for each position along `columns_axis`.
bool suits_integer_kernel(const NodeRef& node, int columns_axis);
/// Those of the weights. If the value is absent, one 0.
Ints zero_points_of(const Value& value);

/// What the first two inputs of a float32 product were dequantised from.
struct QuantizedOperands {
  Value a, a_zero, w, w_zero;
  /// The product of their scales: a scalar, or a vector along the columns.
  Value scale;
};
/// Nothing, unless they would suit an integer kernel.
std::optional<QuantizedOperands> quantized_operands(Builder& b, const NodeRef& product,
                                                    int columns_axis);

void dequantize(const Tensor& x, float scale, uint8_t zero, float* y);

inline const uint8_t* bytes_of(const Tensor& tensor) {
  return static_cast<const uint8_t*>(tensor.raw());
}
inline uint8_t sign_flip(const Tensor& tensor) {
  return tensor.dtype() == DType::Int8 ? 0x80 : 0;
}
/// The zero point that an input holds, or 0 if it is absent, once flipped.
inline uint8_t unsigned_zero_point(const KernelContext& c, int input, uint8_t flip) {
  return (c.has_input(input) ? *bytes_of(c.input(input)) : 0) ^ flip;
}

}  // namespace plait::cpu
