#include "runtime/cpu/product/gemm.h"

#include <algorithm>

#include "base/parallel.h"
#include "ir/axes.h"
#include "runtime/cpu/product/weight_pool.h"
#include "runtime/cpu/thread_memory.h"
#include "runtime/cpu/work_stealing.h"

namespace plait::cpu {
namespace {

// A panel's kBlockDepth rows stay in the first-level cache while kBlockRows rows of A stream past
// from the second, which also holds kBlockColumns columns of C.
constexpr int64_t kBlockRows = 144;
constexpr int64_t kBlockDepth = 384;
constexpr int64_t kBlockColumns = 256;
// A product of fewer multiplications than this for each thread is not worth sharing.
constexpr int64_t kMultiplicationsPerThread = 150'000;
// Reading an element of B from memory takes about as long as using it in this many rows.
constexpr int64_t kRowsPerRead = 8;

// A last panel is only as wide as the vectors that its columns need.
int64_t padded(int64_t columns) {
  const int64_t lanes = simd::vector_lanes();
  return (columns + lanes - 1) & -lanes;
}

void pack_panel(const MatrixView& b, int64_t row, int64_t rows, int64_t column, int64_t columns,
                float* panel) {
  const float* from = b.data + row * b.row_stride + column * b.column_stride;
  const int64_t width = padded(columns);
  if (b.column_stride == 1) return simd::copy_rows(from, b.row_stride, panel, width, rows, columns);
  if (width != columns) std::fill_n(panel, rows * width, 0.0f);
  simd::transpose(from, b.column_stride, panel, width, columns, rows);
}

// One thread's part of a product.
class BlockedProduct {
 public:
  explicit BlockedProduct(const Gemm& gemm)
      : g_(gemm),
        width_(simd::panel_width()),
        segments_(gemm.patches ? gemm.patches->segments() : 1),
        segment_depth_(gemm.k / segments_),
        a_is_transposed_(!gemm.patches && gemm.a.column_stride != 1 && gemm.k > 1) {}

  void run(Range rows, Range columns) {
    const int64_t height = even_block(rows.size(), kBlockRows);
    for (int64_t row = rows.begin; row < rows.end; row += height) {
      for (int64_t column = columns.begin; column < columns.end; column += kBlockColumns) {
        const Range part{column, std::min(column + kBlockColumns, columns.end)};
        if (g_.packed_b) {
          const bool is_last = part.end == columns.end && row + height >= rows.end;
          next_block_ = packed_panel(part.end < columns.end ? part.end : columns.begin, 0);
          if (is_last && g_.next_packed_b) next_block_ = g_.next_packed_b;
        }
        block({row, std::min(row + height, rows.end)}, part);
      }
    }
  }

 private:
  // Goes through the depth in steps: several whole segments, or a part of one.
  void block(Range rows, Range columns) {
    const bool reuses_panels = rows.size() > simd::kTileRows || !g_.packed_b || a_is_transposed_;
    const int64_t limit = reuses_panels ? kBlockDepth : std::max<int64_t>(g_.k, 1);
    const int64_t depth = even_block(segment_depth_, limit);
    const int64_t group =
        segments_ == 1 ? 1 : even_block(segments_, std::max<int64_t>(limit / segment_depth_, 1));
    for (int64_t segment = 0; segment < segments_; segment += group) {
      int64_t offset = 0;
      do {
        simd::PanelProduct product{
            .rows = rows.size(),
            .a_rows = a_rows_,
            .segment_offsets =
                g_.patches ? g_.patches->segment_offsets.data() + segment : &kNoOffset,
            .segments = std::min(group, segments_ - segment),
            .depth = std::min(depth, segment_depth_ - offset),
            .c_stride = g_.c_stride,
            .alpha = g_.alpha};
        point_at_a(rows, offset, product.depth);
        const int64_t first = segment * segment_depth_ + offset;
        panels(product, rows.begin, columns, {first, first + product.segments * product.depth});
        offset += depth;
      } while (offset < segment_depth_);
    }
    if (g_.after_block) (*g_.after_block)(rows, columns);
    if (g_.activation.op == simd::MapOp::Clamp || g_.activation.op == simd::MapOp::Copy) return;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      simd::map_in_place(g_.activation, g_.c + row * g_.c_stride + columns.begin, columns.size());
    }
  }

  void point_at_a(Range rows, int64_t offset, int64_t depth) {
    if (a_is_transposed_) {
      static thread_local ThreadMemory memory;
      const int64_t stride = depth + 16;  // so that the rows do not share cache sets
      float* copy = memory.floats(rows.size() * stride);
      simd::transpose(g_.a.data + offset * g_.a.column_stride + rows.begin, g_.a.column_stride,
                      copy, stride, depth, rows.size());
      for (int64_t i = 0; i < rows.size(); ++i) a_rows_[i] = copy + i * stride;
      return;
    }
    if (g_.patches) return g_.patches->find_rows(g_.a.data + offset, rows, a_rows_);
    for (int64_t row = rows.begin; row < rows.end; ++row)
      a_rows_[row - rows.begin] = g_.a.data + row * g_.a.row_stride + offset;
  }

  const float* packed_panel(int64_t column, int64_t depth) const {
    return g_.packed_b + column * g_.k + depth * std::min(width_, padded(g_.n - column));
  }

  const float* panel_after(int64_t column, Range columns, Range depths) const {
    if (column + width_ < columns.end) return packed_panel(column + width_, depths.begin);
    return depths.end == g_.k ? next_block_ : packed_panel(columns.begin, depths.end);
  }

  void panels(simd::PanelProduct& product, int64_t row, Range columns, Range depths) {
    const bool is_first = depths.begin == 0, is_last = depths.end == g_.k;
    product.clamps = is_last && g_.activation.op == simd::MapOp::Clamp;
    product.low = g_.activation.alpha;
    product.high = g_.activation.beta;
    for (int64_t column = columns.begin; column < columns.end; column += width_) {
      product.columns = std::min(width_, columns.end - column);
      product.b_stride = product.columns == width_ ? width_ : padded(product.columns);
      if (g_.packed_b) {
        product.b = packed_panel(column, depths.begin);
        product.upcoming = panel_after(column, columns, depths);
      } else {
        point_at_b(product, column, depths);
      }
      const int64_t corner = row * g_.c_stride + column;
      product.c = g_.c + corner;
      product.bias = is_first && g_.bias ? g_.bias + column : nullptr;
      const float* residual = g_.residual ? g_.residual + corner : nullptr;
      product.addend = is_first ? residual : product.c;
      g_.kernel(product);
    }
  }

  // A panel that few rows use is read where it lies, if it is made of whole vectors.
  void point_at_b(simd::PanelProduct& product, int64_t column, Range depths) const {
    const bool in_place = g_.b.column_stride == 1 && product.b_stride == product.columns;
    if (in_place && (product.rows <= 2 * simd::kTileRows || g_.b.row_stride <= 128)) {
      product.b = g_.b.data + depths.begin * g_.b.row_stride + column;
      product.b_stride = g_.b.row_stride;
      return;
    }
    static thread_local ThreadMemory memory;
    float* panel = memory.floats(kBlockDepth * width_);
    pack_panel(g_.b, depths.begin, depths.size(), column, product.columns, panel);
    product.b = panel;
  }

  static constexpr int64_t kNoOffset = 0;
  const Gemm& g_;
  const int64_t width_, segments_, segment_depth_;
  const bool a_is_transposed_;
  /// The first panel that is read after the current block.
  const float* next_block_ = nullptr;
  const float* a_rows_[kBlockRows];
};

// With a row or two, transposing B would cost more than the product.
bool suits_dot_products(const Gemm& g) {
  return g.m <= 2 && !g.packed_b && !g.patches && g.a.column_stride == 1 && g.b.row_stride == 1 &&
         g.b.column_stride != 1;
}

// Where several blocks of rows would each pack the same panels, those are packed once, beforehand.
void pack_and_multiply(const Gemm& g, Range rows, Range columns) {
  static thread_local ThreadMemory memory;
  for (int64_t column = columns.begin; column < columns.end; column += kBlockColumns) {
    Gemm strip = g;
    strip.n = std::min(kBlockColumns, columns.end - column);
    strip.c += column;
    strip.bias = g.bias ? g.bias + column : nullptr;
    strip.residual = g.residual ? g.residual + column : nullptr;
    float* packed = memory.floats(packed_size(g.k, strip.n));
    pack({g.b.data + column * g.b.column_stride, g.b.row_stride, g.b.column_stride}, g.k, strip.n,
         packed);
    strip.packed_b = packed;
    BlockedProduct(strip).run(rows, {0, strip.n});
  }
}

void multiply_part(const Gemm& g, Range rows, Range columns) {
  if (rows.size() <= 0 || columns.size() <= 0) return;
  constexpr int64_t kDeepestStrip = 4096;
  if (!g.packed_b && rows.size() > kBlockRows && g.k <= kDeepestStrip)
    return pack_and_multiply(g, rows, columns);
  if (!suits_dot_products(g)) return BlockedProduct(g).run(rows, columns);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int64_t corner = row * g.c_stride + columns.begin;
    float* c = g.c + corner;
    simd::dot_products(g.a.data + row * g.a.row_stride,
                       g.b.data + columns.begin * g.b.column_stride, g.b.column_stride, g.k,
                       columns.size(), g.alpha, c);
    if (g.bias) simd::add_in_place(c, g.bias + columns.begin, columns.size());
    if (g.residual) simd::add_in_place(c, g.residual + corner, columns.size());
    simd::map_in_place(g.activation, c, columns.size());
  }
}

// Of the grids of threads, the one whose busiest thread has the least to compute and to read.
int row_groups(const Gemm& g, int threads, int64_t panels) {
  int best = 1;
  double least = 0;
  for (int groups = 1; groups <= threads; ++groups) {
    if (threads % groups != 0) continue;
    const double rows = pieces_for(g.m, groups);
    const double columns =
        std::min(g.n, pieces_for(panels, threads / groups) * simd::panel_width());
    const double cost = rows * columns + kRowsPerRead * (rows + columns);
    if (groups == 1 || cost < least) std::tie(best, least) = std::pair(groups, cost);
  }
  return best;
}

}  // namespace

void Patches::find_rows(const float* image, Range rows, const float** starts) const {
  const int64_t width = sizes.back(), step = steps.back();
  for (int64_t line = rows.begin / width, row = rows.begin; row < rows.end; ++line) {
    int64_t start = (row - line * width) * step, rest = line;
    for (int64_t axis = std::ssize(sizes) - 2; axis >= 0; rest /= sizes[axis--])
      start += rest % sizes[axis] * steps[axis];
    for (; row < std::min(rows.end, (line + 1) * width); ++row, start += step)
      *starts++ = image + start;
  }
}

std::shared_ptr<float> allocate_packed(int64_t floats) {
  return std::static_pointer_cast<float>(allocate_weight(floats * sizeof(float)));
}

int64_t even_block(int64_t total, int64_t limit) {
  return total <= limit ? total : pieces_for(total, pieces_for(total, limit));
}

int64_t packed_size(int64_t rows, int64_t columns) {
  return rows * padded(columns);
}

void pack(const MatrixView& matrix, int64_t rows, int64_t columns, float* packed) {
  const int64_t width = simd::panel_width();
  parallel_for(pieces_for(columns, width), rows * width / 4, [&](int64_t begin, int64_t end) {
    for (int64_t column = begin * width; column < end * width; column += width) {
      pack_panel(matrix, 0, rows, column, std::min(width, columns - column),
                 packed + column * rows);
    }
  });
}

std::shared_ptr<float> pack_weight(const MatrixView& matrix, int64_t rows, int64_t columns) {
  std::shared_ptr<float> packed = allocate_packed(packed_size(rows, columns));
  pack(matrix, rows, columns, packed.get());
  return packed;
}

void multiply(const Gemm& g) {
  const double work =
      static_cast<double>(g.m + kRowsPerRead) * g.n * (g.k + 8) / kMultiplicationsPerThread;
  const int threads = work < 2 ? 1 : static_cast<int>(std::min<double>(work, thread_limit()));
  if (threads == 1) return multiply_part(g, {0, g.m}, {0, g.n});
  const int64_t width = simd::panel_width(), panels = pieces_for(g.n, width);
  const int down = row_groups(g, threads, panels), across = threads / down;
  // A part is cut along its longer side, into pieces that still use what they read many times.
  // Each piece packs B and transposes A anew, if they need it, so then pieces must be larger.
  constexpr int64_t kMostPieces = 8, kPieceRows = 48, kPieceColumns = 64;
  const bool transposes_a = !g.patches && g.a.column_stride != 1;
  const int64_t by_rows = g.packed_b ? g.m / down / kPieceRows : 0;
  const int64_t by_columns = g.n / across / (transposes_a ? kBlockColumns : kPieceColumns);
  const int64_t affordable = static_cast<int64_t>(work) / threads / 4;
  const int pieces =
      std::clamp<int64_t>(std::min(std::max(by_rows, by_columns), affordable), 1, kMostPieces);
  const bool cuts_rows = by_rows > by_columns;
  const auto nth = [](int64_t index, int64_t count, int64_t total) {
    return Range{total * index / count, total * (index + 1) / count};
  };
  share_pieces(threads, pieces, [&](int part, int piece) {
    const int64_t i = part / across, j = part % across;
    const Range rows = cuts_rows ? nth(i * pieces + piece, down * pieces, g.m) : nth(i, down, g.m);
    const Range span =
        cuts_rows ? nth(j, across, panels) : nth(j * pieces + piece, across * pieces, panels);
    Gemm ahead = g;
    if (g.packed_b && !cuts_rows && span.end < panels)
      ahead.next_packed_b = g.packed_b + span.end * width * g.k;
    multiply_part(ahead, rows, {span.begin * width, std::min(g.n, span.end * width)});
  });
}

}  // namespace plait::cpu
