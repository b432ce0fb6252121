#include "runtime/cpu/product/bfloat16_gemm.h"

#include <algorithm>

#include "ir/axes.h"
#include "runtime/cpu/simd/bfloat16.h"
#include "runtime/cpu/thread_memory.h"

namespace plait::cpu {
namespace {

// So many words of A are rounded at a time, and then used while the cache has them.
constexpr int64_t kWordsAtOnce = 192 << 10;
constexpr int64_t kFewestRowsAtOnce = 288;

int64_t words_for(int64_t count) {
  return pieces_for(count, 2);
}

// Writes rows of a matrix as words. An odd row ends in a zero.
void round_rows(const MatrixView& matrix, Range rows, int64_t depth, float* words, int64_t stride) {
  if (matrix.column_stride == 1) {
    for (int64_t row = rows.begin; row < rows.end; ++row, words += stride) {
      words[words_for(depth) - 1] = 0;
      simd::round_to_bfloat16(matrix.data + row * matrix.row_stride,
                              reinterpret_cast<uint16_t*>(words), depth);
    }
    return;
  }
  // Pairing first leaves half as much to transpose.
  constexpr int64_t kSide = 64;
  float block[kSide * kSide];
  for (int64_t top = rows.begin; top < rows.end; top += kSide) {
    const int64_t height = std::min(kSide, rows.end - top);
    for (int64_t left = 0; left < words_for(depth); left += kSide) {
      const int64_t width = std::min(kSide, words_for(depth) - left);
      for (int64_t word = left; word < left + width; ++word) {
        const float* first = matrix.data + 2 * word * matrix.column_stride + top;
        simd::pair_rows(first, 2 * word + 1 < depth ? first + matrix.column_stride : nullptr,
                        block + (word - left) * kSide, height);
      }
      simd::transpose(block, kSide, words + (top - rows.begin) * stride + left, stride, width,
                      height);
    }
  }
}

void round_patches(const Gemm& g, Range rows, float* words, int64_t stride) {
  const int64_t length = g.k / g.patches->segments();
  for (int64_t row = rows.begin; row < rows.end; ++row, words += stride) {
    words[words_for(g.k) - 1] = 0;
    const float* patch = nullptr;
    g.patches->find_rows(g.a.data, {row, row + 1}, &patch);
    for (int64_t s = 0; s < g.patches->segments(); ++s) {
      simd::round_to_bfloat16(patch + g.patches->segment_offsets[s],
                              reinterpret_cast<uint16_t*>(words) + s * length, length);
    }
  }
}

// The columns of B are the rows of its transpose.
void pack_transposed_panel(const MatrixView& b, int64_t depth, Range columns, float* panel) {
  constexpr int64_t kDepthAtOnce = 256, kWidestPanel = 64;
  const int64_t width = packed_size(1, columns.size());
  float block[kWidestPanel * kDepthAtOnce / 2];
  for (int64_t first = 0; first < depth; first += kDepthAtOnce) {
    const int64_t count = std::min(kDepthAtOnce, depth - first);
    round_rows({b.data + first, b.column_stride, 1}, columns, count, block, kDepthAtOnce / 2);
    simd::transpose(block, kDepthAtOnce / 2, panel + first / 2 * width, width, columns.size(),
                    words_for(count));
  }
}

void pack_panel(const MatrixView& b, int64_t depth, Range columns, float* panel) {
  const int64_t width = packed_size(1, columns.size());
  if (width != columns.size()) std::fill_n(panel, words_for(depth) * width, 0.0f);
  if (b.column_stride != 1) return pack_transposed_panel(b, depth, columns, panel);
  for (int64_t row = 0; row < depth; row += 2, panel += width) {
    const float* first = b.data + row * b.row_stride + columns.begin;
    simd::pair_rows(first, row + 1 < depth ? first + b.row_stride : nullptr, panel, columns.size());
  }
}

}  // namespace

int64_t packed_bfloat16_size(int64_t rows, int64_t columns) {
  return packed_size(words_for(rows), columns);
}

void pack_bfloat16(const MatrixView& matrix, int64_t rows, int64_t columns, float* packed) {
  const int64_t width = simd::panel_width();
  parallel_for(pieces_for(columns, width), rows * width / 4, [&](int64_t begin, int64_t end) {
    for (int64_t column = begin * width; column < end * width; column += width) {
      pack_panel(matrix, rows, {column, std::min(column + width, columns)},
                 packed + column * words_for(rows));
    }
  });
}

std::shared_ptr<float> pack_bfloat16_weight(const MatrixView& matrix, int64_t rows,
                                            int64_t columns) {
  std::shared_ptr<float> packed = allocate_packed(packed_bfloat16_size(rows, columns));
  pack_bfloat16(matrix, rows, columns, packed.get());
  return packed;
}

void multiply_bfloat16(const Gemm& g) {
  static thread_local ThreadMemory memory;
  const int64_t stride = packed_size(1, words_for(g.k));
  const int64_t height = even_block(g.m, std::max(kFewestRowsAtOnce, kWordsAtOnce / stride));
  float* words = memory.floats(height * stride);
  for (int64_t top = 0; top < g.m; top += height) {
    Gemm part = g;
    part.m = std::min(height, g.m - top);
    parallel_for(part.m, g.k / 2, [&](int64_t begin, int64_t end) {
      const Range rows{top + begin, top + end};
      g.patches ? round_patches(g, rows, words + begin * stride, stride)
                : round_rows(g.a, rows, g.k, words + begin * stride, stride);
    });
    part.k = words_for(g.k);
    part.a = {words, stride, 1};
    part.patches = nullptr;
    part.c += top * g.c_stride;
    if (part.residual) part.residual += top * g.c_stride;
    part.kernel = simd::multiply_bfloat16_panel;
    multiply(part);
  }
}

}  // namespace plait::cpu
