// Each weight format, with each epilogue and on each instruction set, against sums in double.
#include "runtime/cpu/product/product.h"

#include <hwy/targets.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <cmath>
#include <random>

#include "base/parallel.h"

using namespace plait;
using namespace plait::cpu;

namespace {

struct FormatCase {
  std::string_view name;
  DType rows, weights;
  /// The weights are whole numbers from 0 to this, which every format holds exactly.
  int greatest;
  int64_t bits = 0;
  DType precision = DType::Float32;
  /// For a format that does not: how far off a result of some thousands may be.
  double tolerance = 0;
};

constexpr FormatCase kFormats[] = {
    {"float32", DType::Float32, DType::Float32, 99},
    {"float16", DType::Float32, DType::Float16, 99},
    {"bfloat16", DType::Float32, DType::Float32, 99, 0, DType::BFloat16},
    {"int8", DType::UInt8, DType::Int8, 63},
    {"int8", DType::Int8, DType::UInt8, 255},  // in 16 bits, without VNNI
    {"4-bit blocks", DType::Float32, DType::UInt8, 15, 4},
    {"8-bit blocks", DType::Float32, DType::UInt8, 255, 8},
    {"4-bit blocks by int8", DType::Float32, DType::UInt8, 15, 4, DType::Int8},
    {"8-bit blocks by int8", DType::Float32, DType::UInt8, 255, 8, DType::Int8},
    {"int16", DType::Float32, DType::Float32, 99, 0, DType::Int16, 1},
};
constexpr int64_t kBlock = 32, kDepth = 13 * kBlock + 5, kBlocks = 14, kColumns = 83;

Tensor whole_numbers(const Shape& shape, int greatest) {
  static std::mt19937 random(1);
  Tensor tensor(DType::Float32, shape);
  std::generate_n(tensor.data<float>(), tensor.size(), [&] { return random() % (greatest + 1); });
  return tensor;
}

// Factors in a format, and their exact product.
struct Factors {
  Factors(const FormatCase& format, int64_t rows) : exact(rows * kColumns) {
    Tensor x = whole_numbers({rows, kDepth}, 7);
    // A block of a row then has a scale of 1.
    for (int64_t i = 0; format.precision == DType::Int8 && i < rows * kBlocks; ++i)
      x.data<float>()[i / kBlocks * kDepth + i % kBlocks * kBlock] = -127;
    const Tensor w = whole_numbers({kColumns, kBlocks * kBlock}, format.greatest);
    a = x.astype(format.rows);
    values = w.astype(format.weights).clone();
    matrix = {{values.raw(), 1, w.dim(1), format.weights}, kDepth, kColumns};
    matrix.precision = format.precision;
    const int64_t blocks = format.bits ? kBlocks : 1;
    if (is_integer(format.weights)) matrix.zero_points = whole_numbers({kColumns, blocks}, 15);
    if (format.bits) {
      matrix.scales = whole_numbers({kColumns, kBlocks}, 3);
      matrix.block_size = kBlock;
      matrix.bits = format.bits;
      matrix.values.column_stride = w.dim(1) * format.bits / 8;
    }
    for (int64_t i = 0; format.bits == 4 && i < w.size() / 2; ++i)
      values.data<uint8_t>()[i] = w.data<float>()[2 * i] + 16 * w.data<float>()[2 * i + 1];
    a_zero = is_integer(format.rows) ? 3 : 0;

    std::vector<double> column(kDepth);
    for (int64_t j = 0; j < kColumns; ++j) {
      for (int64_t k = 0; k < kDepth; ++k) {
        const int64_t block = j * blocks + (format.bits ? k / kBlock : 0);
        column[k] = (w.data<float>()[j * w.dim(1) + k] - matrix.zero_point(block)) *
                    (format.bits ? matrix.scales.data<float>()[block] : 1);
      }
      const float* element = x.data<float>();
      for (int64_t i = 0; i < rows; ++i) {
        for (const double weight : column)
          exact[i * kColumns + j] += (*element++ - a_zero) * weight;
      }
    }
  }

  Tensor a, values;
  WeightMatrix matrix;
  int a_zero;
  std::vector<double> exact;
};

}  // namespace

TEST_CASE("Every weight format takes every epilogue", "[cpu]") {
  const FormatCase format = kFormats[GENERATE(range(size_t{0}, std::size(kFormats)))];
  const int64_t rows = GENERATE(1, 2, 17, 150);
  const Factors operands(format, rows);
  const Tensor bias = whole_numbers({kColumns}, 99), residual = whole_numbers({rows, kColumns}, 99);
  const ThreadLimit threads(3);
  constexpr float kAlpha = 0x1p-4f, kSlope = 0.25f, kScale = 64;
  constexpr int kZero = 9;

  const int64_t supported = hwy::SupportedTargets();
  for (int64_t targets = supported; targets != 0; targets &= targets - 1) {
    hwy::SetSupportedTargetsForTest(targets | HWY_STATIC_TARGET);
    const PackedWeights weights(operands.matrix);
    CHECK(weights.format->name.starts_with(format.name));
    for (const DType dtype : {DType::Float32, DType::UInt8}) {
      INFO(format.name << ", " << rows << " rows, to " << to_string(dtype) << ", at most "
                       << hwy::TargetName(targets & -targets));
      Tensor y(dtype, {rows, kColumns});
      multiply({.m = rows,
                .n = kColumns,
                .k = kDepth,
                .a = {operands.a.raw(), kDepth, 1, format.rows},
                .a_zero = static_cast<uint8_t>(operands.a_zero ^ sign_flip(format.rows)),
                .packed_b = weights,
                .epilogue = {.y = y.raw(),
                             .stride = kColumns,
                             .dtype = dtype,
                             .alpha = kAlpha,
                             .bias = bias.data<float>(),
                             .residual = residual.data<float>(),
                             .activation = {MapOp::LeakyRelu, kSlope},
                             .y_scale = kScale,
                             .y_zero = kZero}});
      const Tensor got = y.astype(DType::Float32);
      int wrong = 0;
      for (int64_t i = 0; i < got.size(); ++i) {
        double expected = kAlpha * operands.exact[i] + bias.data<float>()[i % kColumns] +
                          residual.data<float>()[i];
        expected *= expected < 0 ? kSlope : 1;
        if (dtype == DType::UInt8)
          expected = std::clamp(std::nearbyint(expected / kScale) + kZero, 0.0, 255.0);
        wrong += !(std::abs(got.data<float>()[i] - expected) <= format.tolerance);
      }
      CHECK(wrong == 0);
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}
