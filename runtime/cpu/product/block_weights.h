// Weights of 4 or 8 bits in blocks, on their way from a file's node to a product.
#pragma once

#include <array>
#include <optional>

#include "plait/builder.h"
#include "plait/op/node.h"
#include "runtime/cpu/product/weight_format.h"

namespace plait::cpu {

/// The accuracy_level that lets activations be rounded to 8 bits, and the pattern that obeys it.
constexpr int64_t kAllowsInt8 = 4;
constexpr const char* kQuantizeRows = "quantize-activations";

inline bool is_narrow_float(DType dtype) {
  return is_float(dtype) && dtype != DType::Float64;
}

/// The tensors share the file's memory, so that nothing is copied before it is packed.
struct BlockWeights {
  /// The values, the zero points and the scales.
  using Inputs = std::array<Value, 3>;

  static bool suit(int64_t bits, int64_t block_size);
  /// Nothing, unless the inputs are constants of the right sizes.
  static std::optional<BlockWeights> from(const Inputs& inputs, int64_t columns, int64_t depth,
                                          int64_t bits, int64_t block_size);

  Inputs constants(Builder& b) const;
  WeightMatrix matrix() const;

  /// Bytes [columns, blocks, bytes of a block].
  Tensor values;
  /// None, for the middle of the range; floats; or bytes, packed as the values of each column are.
  Tensor zero_points;
  Tensor scales;
  int64_t depth, bits;
  DType precision = DType::Float32;
};

/// Float32 zero points for [columns, blocks], from any of the forms above.
Tensor unpack_zero_points(const Tensor& given, int64_t columns, int64_t blocks, int64_t bits);

/// Those that a lowered node has as these inputs, which are set in `absorbed`.
BlockWeights absorb_blocks(const NodeRef& node, const std::array<int, 3>& inputs,
                           std::vector<bool>& absorbed);

}  // namespace plait::cpu
