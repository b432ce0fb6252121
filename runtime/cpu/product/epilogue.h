// What becomes of a product's sums while they are in the cache: the same for MatMul and Conv, and
// for every weight format.
#pragma once

#include <cmath>

#include "runtime/cpu/product/matrix.h"
#include "runtime/cpu/simd/map.h"
#include "runtime/cpu/simd/quantize.h"

namespace plait::cpu {

/// Null, or a number for each column; with a step of 0, one for all.
template <class T>
struct PerColumn {
  const T* data = nullptr;
  int64_t step = 1;
};

/// Bytes that are added to a quantised result, which is then bounded and quantised anew. All three
/// have one type, and unsigned zero points.
struct Addend {
  const uint8_t* data = nullptr;
  float scale, y_scale, low, high;
  uint8_t zero, y_zero;
};

/// y = activation(alpha * scale * (sums + integer_bias) + bias + residual), stored as `dtype`.
struct Epilogue {
  void* y;
  /// From one row to the next, in y and in the residual.
  int64_t stride;
  /// Float32; Int32, for integer sums as they are; or a byte type, to which y is quantised.
  DType dtype = DType::Float32;
  float alpha = 1;
  const float* bias = nullptr;
  const float* residual = nullptr;
  simd::MapFunction activation = {};
  /// For integer sums only.
  PerColumn<int32_t> integer_bias = {};
  PerColumn<float> scale = {};
  /// For bytes. The zero point is unsigned: see sign_flip.
  float y_scale = 1;
  uint8_t y_zero = 0;
  /// Only if requantizes().
  Addend addend = {};
  /// If given, each byte of the result is at last replaced by its entry here.
  const uint8_t* table = nullptr;

  /// Whether float sums become a float result. A kernel may then sum in y, apply the bias, the
  /// residual and the bounds in its registers, and end with activate().
  bool stays_float() const { return dtype == DType::Float32 && !scale.data; }
  bool quantizes() const { return dtype == DType::UInt8 || dtype == DType::Int8; }
  bool clamps() const { return activation.op == simd::MapOp::Clamp; }
  /// Whether integer sums become bytes by a multiplication, with nothing in between but bounds.
  bool requantizes() const {
    const bool is_linear = clamps() || activation.op == simd::MapOp::Copy;
    return quantizes() && is_linear && !residual && is_ordinary_scale(y_scale);
  }
  float low() const { return clamps() ? activation.alpha : -INFINITY; }
  float high() const { return clamps() ? activation.beta : INFINITY; }
  float* floats() const { return static_cast<float*>(y); }

  /// Applies in place an activation that is more than bounds.
  void activate(int64_t rows, int64_t columns) const {
    if (clamps() || activation.op == simd::MapOp::Copy) return;
    if (columns == stride) return simd::map_in_place(activation, floats(), rows * columns);
    for (int64_t row = 0; row < rows; ++row)
      simd::map_in_place(activation, floats() + row * stride, columns);
  }

  /// The epilogue of what lies below and to the right of an element.
  Epilogue from(int64_t row, int64_t column) const {
    Epilogue part = *this;
    const int64_t offset = row * stride + column;
    part.y = static_cast<std::byte*>(y) + offset * (quantizes() ? 1 : 4);
    if (bias) part.bias += column;
    if (residual) part.residual += offset;
    if (addend.data) part.addend.data += offset;
    if (integer_bias.data) part.integer_bias.data += column * integer_bias.step;
    if (scale.data) part.scale.data += column * scale.step;
    return part;
  }
};

/// A block of sums. If they are int32, zero points are still to be taken out: the sum of
/// (a - za) * (w - zw) is sum(a * w) - za * sum(w - zw) - zw * sum(a). So a tile needs none.
struct Sums {
  const void* data;
  int64_t stride;
  /// Int32, or Float32 with alpha applied.
  DType dtype = DType::Float32;
  /// za, and for each column sum(w - zw).
  int32_t a_zero = 0;
  const int32_t* column_sums = nullptr;
  /// zw for each column, and sum(a) for each row. Null if each zw is 0.
  const int32_t* w_zeros = nullptr;
  const int32_t* row_sums = nullptr;
};

namespace simd {

/// Applies all of the epilogue. The sums may lie in y.
void finish(const Sums& sums, const Epilogue& epilogue, int64_t rows, int64_t columns);
/// The same, for int32 sums and an epilogue that requantizes(). Whole vectors of sums are read.
void requantize(const Sums& sums, const Epilogue& epilogue, int64_t rows, int64_t columns);

}  // namespace simd
}  // namespace plait::cpu
