// What the kernels for 8-bit tensors share. They work on unsigned bytes: see simd/quantize.h.
#pragma once

#include "plait/op/kernel_context.h"
#include "plait/op/node.h"
#include "runtime/cpu/product/matrix.h"
#include "runtime/cpu/simd/quantize.h"

namespace plait::cpu {

/// Of two bytes, less their zero points. Deeper sums of such products could overflow an int32.
constexpr int64_t kLargestByteProduct = int64_t{255} * 255;
constexpr int64_t kDeepestByteSum = INT32_MAX / kLargestByteProduct;

/// An int8 or uint8 tensor of known rank.
bool is_byte(const Value& value);
bool is_one_number(const Value& value);
/// Whether a QuantizeLinear or DequantizeLinear is between float32 and bytes, with one scale.
bool quantizes_plainly(const NodeRef& node);
bool dequantizes_plainly(const NodeRef& node);
/// The numbers of such a node, if they are known and the scale is ordinary.
std::optional<Quantization> known_quantization(const NodeRef& node);

/// What DynamicQuantizeLinear does.
Quantization quantize_dynamically(const float* x, int64_t count, uint8_t* y);

inline const uint8_t* bytes_of(const Tensor& tensor) {
  return static_cast<const uint8_t*>(tensor.raw());
}
/// The zero point that an input holds, or 0 if it is absent, once flipped.
inline uint8_t unsigned_zero_point(const KernelContext& c, int input, uint8_t flip) {
  return (c.has_input(input) ? *bytes_of(c.input(input)) : 0) ^ flip;
}

}  // namespace plait::cpu
