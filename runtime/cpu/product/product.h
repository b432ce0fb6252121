// The one matrix product, for every weight format: blocked for the caches, and shared among
// threads. A convolution differs from MatMul only in where its rows lie.
#pragma once

#include <vector>

#include "runtime/cpu/product/epilogue.h"
#include "runtime/cpu/product/packing.h"

namespace plait::cpu {

/// Rows as pieces of an image, so that a convolution needs no copy of its patches. A row is runs of
/// equal length, at its start plus each of the segment_offsets. All distances are in bytes.
struct Patches {
  /// The rows count through axes of these sizes, with their starts `strides` apart.
  std::vector<int64_t> sizes, strides;
  std::vector<int64_t> segment_offsets;
};

/// Each row is divided by the root of its mean square plus epsilon, and multiplied by `scale`.
struct RowNorm {
  const float* scale = nullptr;
  float epsilon = 0;
};

/// The result is multiplied by activation(a @ weights). They have the format of the product's own.
struct Gate {
  Panels weights = {};
  simd::MapFunction activation = {};
};

/// The epilogue of a[m, k] @ b[k, n].
struct Product {
  int64_t m, n, k;
  /// Only floats may be transposed.
  MatrixView a;
  /// If given, `a` is just the start of an image, whose pixels are as PixelForm has them.
  const Patches* patches = nullptr;
  /// The zero point of bytes, unsigned: see sign_flip.
  uint8_t a_zero = 0;
  /// Floats that change from run to run, unless `packed_b` is given.
  MatrixView b = {};
  Panels packed_b = {};
  /// The panels of the next product, if known, to be read ahead.
  const std::byte* upcoming = nullptr;
  Epilogue epilogue;
  /// These two are for contiguous rows of floats, packed weights and a result of floats.
  RowNorm norm = {};
  Gate gate = {};
};

/// Uses as many threads as pay, up to thread_limit().
void multiply(const Product& product);

/// The form that the pixels of an image must have, for its patches to meet these weights.
struct PixelForm {
  /// A pixel is here the channels of one group.
  PixelForm(const Panels& weights, DType dtype, int64_t channels);

  /// False if the format declines them. They must then stay as they are.
  bool prepare(const void* pixels, int64_t count, std::byte* to) const;

  /// The form of pixels that are not prepared, for weights that can be unpacked.
  PixelForm unprepared() const;
  /// For Product::a.
  DType row_type() const { return is_plain ? dtype : DType::UInt8; }

  Panels weights;
  DType dtype;
  int64_t channels;
  /// Whether pixels have the form already.
  bool is_plain;
  /// Of a pixel in the form.
  int64_t bytes;
};

}  // namespace plait::cpu
