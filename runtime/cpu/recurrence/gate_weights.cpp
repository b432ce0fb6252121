#include "runtime/cpu/recurrence/gate_weights.h"

#include <algorithm>

#include "base/parallel.h"
#include "ir/axes.h"
#include "runtime/cpu/elementwise/quantization.h"
#include "runtime/cpu/thread_memory.h"

namespace plait::cpu {
namespace {

// One direction's share of the numbers, as floats.
Tensor of_direction(const Tensor& numbers, int64_t direction, int64_t directions) {
  const int64_t count = numbers.size() / directions;
  const Tensor all = numbers.astype(DType::Float32);
  Tensor share = Tensor::uninitialized(DType::Float32, {count});
  std::copy_n(all.data<float>() + direction * count, count, share.data<float>());
  return share;
}

}  // namespace

GateWeights::GateWeights(const Tensor& w, int64_t direction, Range columns)
    : depth_(w.dim(2)),
      columns_(columns.size()),
      packed_({{w.data<float>() + (direction * w.dim(1) + columns.begin) * depth_, 1, depth_},
               depth_,
               columns_}) {}

GateWeights::GateWeights(const Tensor& w, int64_t direction, const Tensor& scales,
                         const Tensor& zero_points)
    : depth_(w.dim(1)),
      columns_(w.dim(2)),
      packed_({.values = {bytes_of(w) + direction * depth_ * columns_, columns_, 1, w.dtype()},
               .depth = depth_,
               .columns = columns_,
               .zero_points = of_direction(zero_points, direction, w.dim(0))}),
      scales_(of_direction(scales, direction, w.dim(0))) {}

void GateWeights::multiply(MatrixView a, int64_t rows, Epilogue epilogue, bool backwards) const {
  uint8_t a_zero = 0;
  if (scales_.size() > 0) {
    static thread_local ThreadMemory memory;
    auto* codes = reinterpret_cast<uint8_t*>(memory.bytes(rows * depth_));
    const Quantization q = quantize_dynamically(a.at<float>(0, 0), rows * depth_, codes);
    a = {codes, depth_, 1, DType::UInt8};
    a_zero = q.zero;
    epilogue.alpha = q.scale;
    epilogue.scale = {scales_.data<float>(), scales_.size() > 1};
  }
  constexpr int64_t kPieceBytes = 128 << 10, kFewestColumns = 128;
  const int64_t column_bytes = packed_.steps * packed_.step.column_bytes;
  const int64_t piece = pieces_for(kPieceBytes, kFewestColumns * column_bytes) * kFewestColumns;
  const int64_t width = backwards && thread_limit() == 1 ? piece : columns_;
  for (int64_t left = (columns_ - 1) / width * width; left >= 0; left -= width) {
    cpu::multiply({.m = rows,
                   .n = std::min(width, columns_ - left),
                   .k = depth_,
                   .a = a,
                   .a_zero = a_zero,
                   .packed_b = packed_.from(left),
                   .epilogue = epilogue.from(0, left)});
  }
}

}  // namespace plait::cpu
