// What cpu.IntegerMatMul and cpu.IntegerConv do to their int32 sums while those are at hand.
#pragma once

#include <vector>

#include "patterns/fusion/epilogue.h"
#include "plait/op/kernel_context.h"
#include "plait/op/node.h"
#include "runtime/cpu/product/gemm.h"

namespace plait::cpu {

/// The inputs after the usual four. The sums, with IntegerBias, are the result; or with a Scale,
/// they become floats and get the usual epilogue; and with a ResultScale, those are quantised.
enum IntegerInput {
  LeftZero = Residual + 1,
  RightZero,
  IntegerBias,
  Scale,
  ResultScale,
  ResultZero
};

/// The signature of such an op.
std::string integer_product_signature(std::string_view name);
/// Sets the result's type and shape.
void finish_integer_shape(ShapeContext& c, Dims shape);
/// One number, or one for each position along the last axis of the result.
bool spans_columns(const Value& value, const Value& result);

/// With a and w as they are multiplied, the sum of (a - za) * (w - zw) is
/// sum(a * w) - za * sum(w - zw) - zw * sum(a). So the inner loop needs no zero points.
struct ZeroPointTerms {
  /// sum(w - zw) and zw, for each column. Either is empty if all are 0.
  std::vector<int32_t> column_sums, zeros;
};

/// For one run.
class IntegerEpilogue {
 public:
  /// How much scratch memory it takes.
  static int64_t floats_needed(const KernelContext& c);
  /// `row_sums` is read only if there are zeros.
  IntegerEpilogue(const KernelContext& c, const ZeroPointTerms& terms, const int32_t* row_sums,
                  float* scratch);

  /// Where the sums are to go, laid out as the result is.
  float* sums() const { return sums_; }
  /// With `sums_are_floats`, they are whole numbers in float32.
  void finish(Range rows, Range columns, bool sums_are_floats = false) const;

 private:
  const int64_t columns_;
  const simd::MapFunction activation_;
  const int32_t *zeros_, *row_sums_;
  const float *bias_, *residual_;
  int32_t* offsets_;
  float *scales_ = nullptr, *sums_;
  /// Null unless the result is quantised.
  uint8_t* bytes_ = nullptr;
  float result_scale_ = 1;
  uint8_t result_zero_ = 0, flip_;
};

}  // namespace plait::cpu
