// Matrix products, blocked for the caches and shared among threads. Convolution is one too.
#pragma once

#include <cstdint>
#include <memory>

#include "plait/attributes.h"
#include "plait/op/parallel.h"
#include "runtime/cpu/simd/map.h"
#include "runtime/cpu/simd/tiles.h"

namespace plait::cpu {

/// Element (i, j) is at data[i * row_stride + j * column_stride]. One of the strides is 1.
struct MatrixView {
  const float* data;
  int64_t row_stride, column_stride;
};

/// The size of the fewest equal blocks of at most `limit` that cover `total`.
int64_t even_block(int64_t total, int64_t limit);

/// How many floats the packed form of a matrix takes.
int64_t packed_size(int64_t rows, int64_t columns);
/// Lays a right-hand operand out as panels of a few columns, each contiguous, in the order in which
/// a product reads them.
void pack(const MatrixView& matrix, int64_t rows, int64_t columns, float* packed);
/// Memory for a packed weight. Large ones share huge pages.
std::shared_ptr<float> allocate_packed(int64_t floats);
/// Packs into such memory.
std::shared_ptr<float> pack_weight(const MatrixView& matrix, int64_t rows, int64_t columns);

struct Range {
  int64_t begin, end;
  int64_t size() const { return end - begin; }
};

/// The rows of a left-hand operand as pieces of an image, so that a convolution needs no copy of
/// its patches. A row is runs of equal length, at its start plus each of the segment_offsets.
struct Patches {
  /// The rows count through axes of these sizes, whose starts are `steps` apart.
  Ints sizes, steps;
  Ints segment_offsets;

  int64_t segments() const { return std::ssize(segment_offsets); }
  void find_rows(const float* image, Range rows, const float** starts) const;
};

/// c[m, n] = activation(alpha * a[m, k] @ b[k, n] + bias + residual).
struct Gemm {
  int64_t m, n, k;
  MatrixView a;
  /// If given, a's strides are not used.
  const Patches* patches = nullptr;
  MatrixView b = {};
  /// If given, it stands for b.
  const float* packed_b = nullptr;
  float* c;
  int64_t c_stride;
  float alpha = 1;
  /// One for each column.
  const float* bias = nullptr;
  /// Laid out as c is.
  const float* residual = nullptr;
  simd::MapFunction activation = {};
  /// The weights of the next product, if known, to be read ahead.
  const float* next_packed_b = nullptr;
  /// Any other than this needs packed_b, and `k` then counts words.
  simd::PanelKernel kernel = simd::multiply_panel;
  /// If given, it is called on the rows and columns of each finished block, which is in the cache.
  const Callback<Range, Range>* after_block = nullptr;
};

/// Uses as many threads as pay, up to thread_limit().
void multiply(const Gemm& gemm);

}  // namespace plait::cpu
