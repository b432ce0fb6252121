// cpu.CodedMatMul: a float32 product with weights that stay in memory as codes of 4 or 8 bits.
#include <algorithm>
#include <cmath>

#include "builder/scope.h"
#include "ir/axes.h"
#include "patterns/fusion/epilogue.h"
#include "runtime/cpu/elementwise/quantization.h"
#include "runtime/cpu/product/gemm.h"
#include "runtime/cpu/rules.h"
#include "runtime/cpu/simd/codes.h"
#include "runtime/cpu/simd/rows.h"
#include "runtime/cpu/thread_memory.h"

namespace plait::cpu {
namespace {

/// The codes are [columns, blocks, bytes of a block], and these [columns, blocks]; the zeros may
/// also be one number.
enum Input { Scales = Residual + 1, Zeros };

// A block is a whole number of words, and no deeper than what is decoded at a time.
constexpr int64_t kBlockMultiple = 8, kDepthAtOnce = 256;
// With more rows than this, it pays to decode a panel once for all of them.
constexpr int64_t kMostRowsOnCodes = 2;

void coded_matmul_shape(ShapeContext& c) {
  const Fact a(DType::Float32, c.shape(Left));
  const Fact w(DType::Float32, Dims{c.attrs().integer("depth"), c.shape(Right)[0]});
  finish_product_shape(c, shape_by_rule("MatMul", {}, {a, w}));
}

const Op& coded_matmul_op() {
  static const Op op =
      Op(message("cpu.CodedMatMul<float32>(a, codes[uint8], bias?, residual?, scales?, zeros?; "
                 "depth: int, bits: int, {}) -> y",
                 kEpilogueAttributes))
          .shape(coded_matmul_shape);
  return op;
}

class CodedMatMulKernel {
 public:
  CodedMatMulKernel(const NodeRef& node, std::vector<bool>& absorbed)
      : activation_(activation_of(node.attrs())), depth_(node.attrs().integer("depth")) {
    const Tensor &codes = *known_value(node.input(Right)), &zeros = *known_value(node.input(Zeros));
    columns_ = codes.dim(0);
    format_ = {.blocks = codes.dim(1),
               .words_per_block = codes.dim(2) / 4,
               .bits = static_cast<int>(node.attrs().integer("bits")),
               .has_zeros = zeros.size() > 1,
               .common_zero = *zeros.data<float>()};
    block_size_ = codes.dim(2) * 8 / format_.bits;
    rows_per_block_ = 1 + format_.has_zeros + format_.words_per_block;
    pack_codes(codes, *known_value(node.input(Scales)), zeros);
    absorbed[Right] = absorbed[Scales] = absorbed[Zeros] = true;
  }

  void operator()(KernelContext& c) const {
    const int64_t rows = c.output().size() / columns_, width = simd::panel_width();
    const float* compensated = rows <= kMostRowsOnCodes ? compensate(c, rows) : nullptr;
    const int64_t panels = pieces_for(columns_, width);
    parallel_for(panels, (rows + 3) * depth_ * width / 8, [&](int64_t begin, int64_t end) {
      for (int64_t left = begin * width; left < end * width; left += width) {
        const Range columns{left, std::min(left + width, columns_)};
        compensated ? multiply_on_codes(c, rows, columns, compensated)
                    : decode_and_multiply(c, rows, columns);
      }
    });
  }

 private:
  // A column's scales, zeros and words are interleaved, and then packed as any other matrix is.
  void pack_codes(const Tensor& codes, const Tensor& scales, const Tensor& zeros) {
    const int64_t height = format_.blocks * rows_per_block_, width = simd::panel_width();
    packed_ = allocate_packed(packed_size(height, columns_));
    parallel_for(pieces_for(columns_, width), height * width, [&](int64_t begin, int64_t end) {
      std::vector<float> transposed(width * height);
      for (int64_t left = begin * width; left < end * width; left += width) {
        const int64_t count = std::min(width, columns_ - left);
        float* next = transposed.data();
        for (int64_t i = left * format_.blocks; i < (left + count) * format_.blocks; ++i) {
          *next++ = scales.data<float>()[i];
          if (format_.has_zeros) *next++ = zeros.data<float>()[i];
          std::copy_n(bytes_of(codes) + i * codes.dim(2), codes.dim(2),
                      reinterpret_cast<uint8_t*>(next));
          next += format_.words_per_block;
        }
        pack({transposed.data(), 1, height}, height, count, packed_.get() + left * height);
      }
    });
  }

  simd::CodedPanel panel(Range columns, Range blocks) const {
    simd::CodedPanel result = format_;
    result.width = packed_size(1, columns.size());
    result.blocks = blocks.size();
    result.data = packed_.get() +
                  (columns.begin * format_.blocks + blocks.begin * result.width) * rows_per_block_;
    return result;
  }

  int64_t padded_depth() const { return format_.blocks * block_size_; }

  // For each row: its elements as multiply_coded_panel takes them, and then its blocks' sums.
  // Null if a sum is not finite: taking the zeros out would then turn an infinity into NaN.
  const float* compensate(const KernelContext& c, int64_t rows) const {
    const int64_t stride = padded_depth() + format_.blocks;
    float factors[kDepthAtOnce];
    for (int i = 0; i < block_size_; ++i)
      factors[i] = simd::code_compensation(format_.bits, i % (32 / format_.bits));
    auto* result = static_cast<float*>(c.scratch(rows * stride * sizeof(float)));
    for (int64_t row = 0; row < rows; ++row) {
      const float* from = c.input(Left).data<float>() + row * depth_;
      float* to = result + row * stride;
      std::fill(to + depth_, to + padded_depth(), 0.0f);
      for (int64_t block = 0; block < format_.blocks; ++block) {
        const int64_t first = block * block_size_, count = std::min(block_size_, depth_ - first);
        simd::normalize(from + first, 0, 1, factors, nullptr, to + first, count);
        to[padded_depth() + block] = simd::sum(from + first, count);
        if (!std::isfinite(to[padded_depth() + block])) return nullptr;
      }
    }
    return result;
  }

  void multiply_on_codes(const KernelContext& c, int64_t rows, Range columns,
                         const float* a) const {
    float sums[4 * simd::kMaxLanes];
    for (int64_t row = 0; row < rows; ++row, a += padded_depth() + format_.blocks) {
      simd::multiply_coded_panel(a, a + padded_depth(), panel(columns, {0, format_.blocks}), sums);
      const int64_t at = row * columns_ + columns.begin;
      if (const float* bias = floats_or_null(c, Bias))
        simd::add_in_place(sums, bias + columns.begin, columns.size());
      if (const float* residual = floats_or_null(c, Residual))
        simd::add_in_place(sums, residual + at, columns.size());
      simd::map_in_place(activation_, sums, columns.size());
      std::copy_n(sums, columns.size(), c.output().data<float>() + at);
    }
  }

  void decode_and_multiply(const KernelContext& c, int64_t rows, Range columns) const {
    static thread_local ThreadMemory memory;
    float* weights = memory.floats(kDepthAtOnce * simd::panel_width());
    float* y = c.output().data<float>() + columns.begin;
    const float* bias = floats_or_null(c, Bias, columns.begin);
    const float* residual = floats_or_null(c, Residual, columns.begin);
    const int64_t blocks_at_once = kDepthAtOnce / block_size_;
    for (int64_t block = 0; block < format_.blocks; block += blocks_at_once) {
      const int64_t end = std::min(block + blocks_at_once, format_.blocks);
      simd::decode_panel(panel(columns, {block, end}), weights);
      multiply({.m = rows,
                .n = columns.size(),
                .k = std::min(end * block_size_, depth_) - block * block_size_,
                .a = {c.input(Left).data<float>() + block * block_size_, depth_, 1},
                .packed_b = weights,
                .c = y,
                .c_stride = columns_,
                .bias = block == 0 ? bias : nullptr,
                .residual = block == 0 ? residual : y,
                .activation = end == format_.blocks ? activation_ : simd::MapFunction{}});
    }
  }

  simd::MapFunction activation_;
  int64_t depth_, columns_, block_size_, rows_per_block_;
  /// What all panels have in common.
  simd::CodedPanel format_;
  std::shared_ptr<float> packed_;
};

bool suits_kernel(const Value& a, int64_t bits, int64_t block_size) {
  const bool is_narrow_float = is_float(a.dtype()) && a.dtype() != DType::Float64;
  return is_narrow_float && a.rank() > 0 && (bits == 4 || bits == 8) && block_size > 0 &&
         block_size % kBlockMultiple == 0 && block_size <= kDepthAtOnce;
}

Value emit(Builder& b, const Value& a, const Tensor& codes, const Tensor& scales,
           const Tensor& zeros, int64_t depth, int64_t bits) {
  const auto floats = [&](const Tensor& x) { return b.constant(x.astype(DType::Float32)); };
  const std::vector<Value> inputs{
      as_type(b, a, DType::Float32), b.constant(codes), {}, {}, floats(scales), floats(zeros)};
  const Value y = Scope::of(b).add(coded_matmul_op(), inputs, {{"depth", depth}, {"bits", bits}});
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
  const int64_t depth = attrs.integer("K"), columns = attrs.integer("N");
  const int64_t bits = attrs.integer("bits"), block_size = attrs.integer("block_size");
  if (!suits_kernel(node.input(A), bits, block_size) || node.input(BlockOf)) return std::nullopt;
  if (std::min(depth, columns) <= 0 || std::max(depth, columns) > INT32_MAX) return std::nullopt;
  const int64_t blocks = pieces_for(depth, block_size);
  const auto known = [&](int input, int64_t size_of_column) {
    const Tensor* tensor = known_value(node.input(input));
    return tensor && tensor->size() == columns * size_of_column ? tensor : nullptr;
  };
  const Tensor* codes = known(Packed, blocks * block_size * bits / 8);
  const Tensor* scales = known(BlockScales, blocks);
  if (!codes || !scales) return std::nullopt;

  Tensor zeros = Tensor::scalar<float>(1 << (bits - 1));
  if (const Value given = node.input(ZeroPoints)) {
    const bool is_packed = given.dtype() == DType::UInt8;
    const Tensor* tensor = known(ZeroPoints, is_packed ? pieces_for(blocks * bits, 8) : blocks);
    if (!tensor || !(is_packed || is_float(given.dtype()))) return std::nullopt;
    zeros = is_packed ? unpack_zero_points(*tensor, columns, blocks, bits) : *tensor;
  }
  const Tensor shaped = codes->reshaped({columns, blocks, block_size * bits / 8});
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
Replacement keep_weights_coded(Rewriter& b, const NodeRef& matmul) {
  const std::optional<NodeRef> source = producer(matmul.input(1), "DequantizeLinear");
  const Tensor* w = source ? known_value(source->input(0)) : nullptr;
  if (!w || w->rank() != 2 || w->size() == 0) return std::nullopt;
  if (w->dtype() != DType::Int4 && w->dtype() != DType::UInt4) return std::nullopt;
  const int64_t block_size = source->attrs().integer("block_size");
  const int64_t depth = w->dim(0), columns = w->dim(1);
  if (!suits_kernel(matmul.input(0), 4, block_size)) return std::nullopt;
  const Shape per_block{pieces_for(depth, block_size), columns};
  const auto known = [&](int input) {
    const Tensor* tensor = known_value(source->input(input));
    return tensor && tensor->shape() == per_block ? tensor : nullptr;
  };
  if (!known(1) || (source->input(2) && !known(2))) return std::nullopt;
  if (normalize_axis(source->attrs().integer("axis"), 2) != 0) return std::nullopt;

  const int shift = w->dtype() == DType::Int4 ? 8 : 0;
  const Tensor numbers = w->astype(DType::Int8);
  Tensor codes(DType::UInt8, {columns, per_block[0], block_size / 2});
  uint8_t* bytes = codes.data<uint8_t>();
  for (int64_t k = 0; k < depth; ++k) {
    const int8_t* row = numbers.data<int8_t>() + k * columns;
    for (int64_t j = 0; j < columns; ++j)
      bytes[j * (codes.size() / columns) + k / 2] |= (row[j] + shift) << (k % 2 * 4);
  }
  const Tensor zeros =
      source->input(2) ? transposed_floats(*known(2), shift) : Tensor::scalar<float>(shift);
  return emit(b, matmul.input(0), codes, transposed_floats(*known(1)), zeros, depth, 4);
}

}  // namespace

void add_coded_matmul(Rules& rules) {
  rules.lowered_ops.emplace_back("com.microsoft.MatMulNBits");
  rules.opening.push_back({"coded-weights", {"MatMul"}, keep_weights_coded});
  rules.fusions.push_back({"coded-weights", {"com.microsoft.MatMulNBits"}, lower_matmul_n_bits});
  rules.kernels.push_back(
      {"cpu.CodedMatMul", [](const NodeRef& node, std::vector<bool>& absorbed) -> Kernel {
         return CodedMatMulKernel(node, absorbed);
       }});
}

}  // namespace plait::cpu
