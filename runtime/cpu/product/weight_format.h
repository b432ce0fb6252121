// How the right-hand operand of a product lies in memory, and is multiplied. Each format is a file
// of formats/ and a row of the table in packing.cpp.
//
// Packed weights are panels of a few vectors' columns, each contiguous, in the order in which a
// product reads them. A panel goes through the depth in steps.
#pragma once

#include <string_view>
#include <vector>

#include "plait/tensor.h"
#include "runtime/cpu/product/matrix.h"

namespace plait::cpu {

/// Weights [depth, columns] as a model has them.
struct WeightMatrix {
  /// With a block_size, its rows are bytes, each with 8 / bits weights, the first in the lowest.
  MatrixView values;
  int64_t depth, columns;
  /// A convolution's depth goes through its taps, each of which is filled up to whole steps. Each
  /// group of its columns is a product of its own.
  int64_t taps = 1, groups = 1;
  /// What the rows, and float weights, may be rounded to.
  DType precision = DType::Float32;
  /// Quantised weights stand for (value - zero point) * scale. Both are float32: [columns, blocks
  /// of the depth], or one number. Without blocks, the scale is left to the epilogue.
  Tensor zero_points = {}, scales = {};
  int64_t block_size = 0, bits = 0;
  /// The constants that all this comes from, if any. A Session packs the same ones only once.
  std::vector<Tensor> sources = {};

  float zero_point(int64_t index) const {
    if (zero_points.size() == 0) return 0;
    return zero_points.data<float>()[zero_points.size() == 1 ? 0 : index];
  }
};

/// The terms of a sum that a tile takes together, and their bytes in either operand.
struct Step {
  int64_t depth, row_bytes, column_bytes;
  /// Of block-quantised weights: how scales and zero points are held, and if there are zero points.
  DType scale_type = DType::Float32;
  bool has_zeros = false;
};

constexpr int kTileRows = 6;

/// sums[rows, columns] = clamp(alpha * A @ B + bias + addend), for at most one panel's columns.
/// Integer sums take only the addend.
struct PanelProduct {
  int64_t rows, columns;
  /// Row i of A is `segments` runs of `steps` steps. Run s starts at a_rows[i] +
  /// segment_offsets[s].
  const std::byte* const* a_rows;
  const int64_t* segment_offsets;
  int64_t segments, steps;
  const Step* step;
  /// B's steps are b_stride bytes apart, and can be read up to a whole number of vectors.
  const std::byte* b;
  int64_t b_stride;
  void* sums;
  int64_t sums_stride;
  /// Null, or laid out as the sums are. It may be the sums.
  const void* addend;
  float alpha;
  const float* bias;
  bool clamps;
  float low, high;
  /// The next panel, of which so many bytes for each step are brought into the cache meanwhile.
  const std::byte* upcoming;
  int64_t upcoming_stride;
};

/// Its functions are those for this CPU's instruction set.
struct WeightFormat {
  std::string_view name;
  bool (*suits)(const WeightMatrix& w);
  Step (*step)(const WeightMatrix& w);
  /// Writes a part of one panel. Zeros fill it up to whole steps and whole vectors.
  void (*pack)(const WeightMatrix& w, const Step& step, Range depths, Range columns,
               std::byte* panel);

  /// The tile reads rows of this type where they lie, if they are whole steps.
  DType row_type = DType::Float32;
  /// Brings any other rows into the tile's form, `stride` bytes apart. A format that can unpack may
  /// return false, to leave these rows to the float32 tile.
  bool (*prepare_rows)(const MatrixView& a, int64_t rows, int64_t depth, const Step& step,
                       std::byte* to, int64_t stride) = nullptr;

  void (*tile)(const PanelProduct& product);
  /// Float32 or Int32.
  DType sum_type = DType::Float32;

  /// If given: with more than most_tile_rows, a panel's steps are instead turned into float32, once
  /// for a whole block of rows.
  void (*unpack)(const std::byte* panel, const Step& step, int64_t steps, int64_t width,
                 float* to) = nullptr;
  int64_t most_tile_rows = INT64_MAX;
  /// If given: one column of a panel in float32, for a table that a product and a Gather share.
  void (*unpack_column)(const std::byte* panel, const Step& step, int64_t depth, int64_t width,
                        int64_t column, float* to) = nullptr;
};

namespace simd {

const WeightFormat& bfloat16_format();
const WeightFormat& blocks_of_4_bits_format();
const WeightFormat& blocks_of_8_bits_format();
const WeightFormat& float16_format();
const WeightFormat& float32_format();
const WeightFormat& int8_format();
const WeightFormat& int16_format();
const WeightFormat& integer_blocks_of_4_bits_format();
const WeightFormat& integer_blocks_of_8_bits_format();
const WeightFormat& widened_int8_format();

/// Whether the CPU has an instruction for bfloat16. Without one its format is right, but slow.
bool has_bfloat16();

}  // namespace simd
}  // namespace plait::cpu
