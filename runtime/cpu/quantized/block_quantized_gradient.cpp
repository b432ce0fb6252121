// The kernel of MatMulNBitsGrad. It reads the weights as the file has them, and turns only so many
// of their rows into floats at a time as stay in the cache.
#include <algorithm>
#include <array>

#include "base/parallel.h"
#include "ir/axes.h"
#include "ir/convert.h"
#include "runtime/cpu/product/product.h"
#include "runtime/cpu/rules.h"

namespace plait::cpu {
namespace {

enum Input { Slopes, Packed, Scales, ZeroPoints, BlockOf };

constexpr int64_t kFloatsAtOnce = 1 << 18, kFewestRowsAtOnce = 128;
// A block is a multiple of this many weights, which the compiler then converts as vectors.
constexpr int kRun = 16;

template <int Bits>
void dequantize_block(const uint8_t* __restrict bytes, int64_t count, float zero, float scale,
                      float* __restrict to) {
  constexpr int kPerByte = 8 / Bits;
  static constexpr auto kNumbers = [] {
    std::array<std::array<float, kPerByte>, 256> numbers{};
    for (int byte = 0; byte < 256; ++byte) {
      for (int i = 0; i < kPerByte; ++i) numbers[byte][i] = byte >> i * Bits & ((1 << Bits) - 1);
    }
    return numbers;
  }();
  for (const float* end = to + count; to < end; to += kRun, bytes += kRun / kPerByte) {
#pragma GCC unroll 16
    for (int i = 0; i < kRun; ++i)
      to[i] = (kNumbers[bytes[i / kPerByte]][i % kPerByte] - zero) * scale;
  }
}

// Rows of the matrix [N, K], each filled up to whole blocks.
class Weights {
 public:
  explicit Weights(const KernelContext& c)
      : bits_(c.attrs()[attr::bits]),
        block_size_(c.attrs()[attr::block_size]),
        blocks_(pieces_for(c.attrs()[attr::K], block_size_)),
        bytes_(c.input(Packed).data<uint8_t>()),
        scales_(c.input(Scales).astype(DType::Float32)) {
    if (!c.has_input(ZeroPoints)) return;
    const Tensor& zeros = c.input(ZeroPoints);
    zeros_ = is_float(zeros.dtype()) ? zeros.astype(DType::Float32) : zeros;
  }

  int64_t width() const { return blocks_ * block_size_; }

  void dequantize_row(int64_t row, float* to) const {
    const auto dequantize = bits_ == 2   ? dequantize_block<2>
                            : bits_ == 4 ? dequantize_block<4>
                                         : dequantize_block<8>;
    for (int64_t block = 0; block < blocks_; ++block, to += block_size_) {
      const int64_t index = row * blocks_ + block;
      dequantize(bytes_ + index * block_size_ * bits_ / 8, block_size_, zero_point(row, block),
                 scales_.data<float>()[index], to);
    }
  }

 private:
  float zero_point(int64_t row, int64_t block) const {
    if (zeros_.size() == 0) return 1 << (bits_ - 1);
    if (zeros_.dtype() == DType::Float32) return zeros_.data<float>()[row * blocks_ + block];
    const uint8_t* bytes = zeros_.data<uint8_t>() + row * pieces_for(blocks_ * bits_, 8);
    return bytes[block * bits_ / 8] >> block * bits_ % 8 & ((1 << bits_) - 1);
  }

  int64_t bits_, block_size_, blocks_;
  const uint8_t* bytes_;
  Tensor scales_, zeros_;
};

// da = dy @ w, summed over slabs of w's rows.
void gradient_kernel(KernelContext& c) {
  if (c.output().size() == 0) return;
  const Weights weights(c);
  const Tensor dy = c.input(Slopes).astype(DType::Float32);
  Tensor da = c.output().dtype() == DType::Float32
                  ? c.output()
                  : Tensor::uninitialized(DType::Float32, c.output().shape());
  const int64_t rows = dy.dim(-1), columns = da.dim(-1), width = weights.width();
  const int64_t slabs = pieces_for(rows, std::max(kFewestRowsAtOnce, kFloatsAtOnce / width));
  const int64_t height = pieces_for(rows, slabs);
  auto* slab = static_cast<float*>(c.scratch(height * width * sizeof(float)));
  for (int64_t top = 0; top < rows; top += height) {
    const int64_t count = std::min(height, rows - top);
    parallel_for(count, width, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) weights.dequantize_row(top + i, slab + i * width);
    });
    multiply(
        {.m = da.size() / columns,
         .n = columns,
         .k = count,
         .a = {dy.data<float>() + top, rows, 1},
         .b = {slab, width, 1},
         .epilogue = {
             .y = da.raw(), .stride = columns, .residual = top > 0 ? da.data<float>() : nullptr}});
  }
  if (da.raw() != c.output().raw()) convert(da, c.output());
}

bool suits_kernel(const NodeRef& node) {
  return node.output().dtype() != DType::Float64 && !node.input(BlockOf) &&
         node.attrs()[attr::block_size] % kRun == 0;
}

}  // namespace

void add_block_quantized_gradient(Rules& rules) {
  rules.add(std::string(op::MatMulNBitsGrad), gradient_kernel).only_if(suits_kernel);
}

}  // namespace plait::cpu
