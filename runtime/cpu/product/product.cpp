#include "runtime/cpu/product/product.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>

#include "base/parallel.h"
#include "base/work_sharing.h"
#include "ir/axes.h"
#include "runtime/cpu/product/blocking.h"
#include "runtime/cpu/simd/matrices.h"
#include "runtime/cpu/simd/rows.h"
#include "runtime/cpu/thread_memory.h"

namespace plait::cpu {
namespace {

// A product of fewer multiplications than this for each thread is not worth sharing.
constexpr int64_t kMultiplicationsPerThread = 150'000;
// Reading an element of B from memory takes about as long as using it in this many rows.
constexpr int64_t kRowsPerRead = 8;

// Of the grids of threads, the one whose busiest thread has the least to compute and to read.
int row_groups(const Product& p, int threads, int64_t panels) {
  int best = 1;
  double least = 0;
  for (int groups = 1; groups <= threads; ++groups) {
    if (threads % groups != 0) continue;
    const double rows = pieces_for(p.m, groups);
    const double columns =
        std::min(p.n, pieces_for(panels, threads / groups) * simd::panel_width());
    const double cost = rows * columns + kRowsPerRead * (rows + columns);
    if (groups == 1 || cost < least) std::tie(best, least) = std::pair(groups, cost);
  }
  return best;
}

// The gate's sums for a block stay in the cache until the block of the result is there.
void multiply_gated_part(const PreparedProduct& p, Range rows, Range columns) {
  static thread_local ThreadMemory memory;
  const int64_t height = even_block(rows.size(), kBlockRows);
  const int64_t width =
      height <= kTileRows ? kBlockRows / kTileRows * kBlockColumns : kBlockColumns;
  float* gates = memory.floats(height * width);
  for (int64_t top = rows.begin; top < rows.end; top += height) {
    for (int64_t left = columns.begin; left < columns.end; left += width) {
      PreparedProduct block = p;
      block.m = std::min(height, rows.end - top);
      block.n = std::min(width, columns.end - left);
      block.a = p.a.from(top, 0);
      block.packed_b = p.gate.weights.from(left);
      block.upcoming = p.packed_b.from(left).data;
      block.epilogue = {.y = gates, .stride = block.n, .activation = p.gate.activation};
      multiply_part(block, {0, block.m}, {0, block.n});
      block.packed_b = p.packed_b.from(left);
      block.upcoming = p.gate.weights.from(left + width < p.n ? left + block.n : 0).data;
      block.epilogue = p.epilogue.from(top, left);
      multiply_part(block, {0, block.m}, {0, block.n});
      for (int64_t i = 0; i < block.m; ++i) {
        float* y = block.epilogue.from(i, 0).floats();
        const simd::MapOperand factors[] = {{y}, {gates + i * block.n}};
        simd::map({simd::MapOp::Mul}, factors, y, block.n);
      }
    }
  }
}

// How a product is cut up: into a grid of parts, one for each thread, and each part into pieces.
class Sharing {
 public:
  explicit Sharing(const PreparedProduct& p) : m_(p.m), n_(p.n) {
    // A tile takes about as long for four bytes of a row, whatever they hold.
    const Panels& b = p.packed_b;
    const int64_t depth = p.has_panels_ready() ? b.steps * b.step.row_bytes / 4 : p.k;
    const double work = static_cast<double>(p.m + kRowsPerRead) * p.n * (depth + 8) /
                        kMultiplicationsPerThread * (p.gate.weights.format ? 2 : 1);
    const int threads = work < 2 ? 1 : static_cast<int>(std::min<double>(work, thread_limit()));
    if (threads == 1) return;
    down_ = row_groups(p, threads, pieces_for(p.n, simd::panel_width()));
    across_ = threads / down_;
    // A part is cut along its longer side, into pieces that still use what they read many times.
    // Each piece makes B's panels and transposes A anew, if they need it, so then it must be
    // larger.
    constexpr int64_t kMostPieces = 8, kPieceRows = 48, kPieceColumns = 64;
    const int64_t by_rows = p.has_panels_ready() ? p.m / down_ / kPieceRows : 0;
    const int64_t by_columns =
        p.n / across_ / (p.a_is_transposed() ? kBlockColumns : kPieceColumns);
    const int64_t affordable = static_cast<int64_t>(work) / threads / 4;
    pieces_ =
        std::clamp<int64_t>(std::min(std::max(by_rows, by_columns), affordable), 1, kMostPieces);
    cuts_rows_ = by_rows > by_columns;
  }

  /// Whether there are several pieces, of which no two have a row in common.
  bool cuts_only_rows() const { return down_ > 1 && across_ == 1 && (cuts_rows_ || pieces_ == 1); }
  bool cuts_columns() const { return !cuts_rows_; }

  template <class Body>
  void for_each_piece(const Body& body) const {
    if (down_ * across_ == 1) return body(Range{0, m_}, Range{0, n_});
    const int64_t width = simd::panel_width(), panels = pieces_for(n_, width);
    const auto nth = [](int64_t index, int64_t count, int64_t total) {
      return Range{total * index / count, total * (index + 1) / count};
    };
    share_pieces(down_ * across_, pieces_, [&](int part, int piece) {
      const int64_t i = part / across_, j = part % across_;
      const Range rows =
          cuts_rows_ ? nth(i * pieces_ + piece, down_ * pieces_, m_) : nth(i, down_, m_);
      const Range span = cuts_rows_ ? nth(j, across_, panels)
                                    : nth(j * pieces_ + piece, across_ * pieces_, panels);
      if (rows.size() > 0 && span.size() > 0)
        body(rows, Range{span.begin * width, std::min(n_, span.end * width)});
    });
  }

 private:
  int64_t m_, n_;
  int down_ = 1, across_ = 1, pieces_ = 1;
  bool cuts_rows_ = false;
};

void share_among_threads(const PreparedProduct& p) {
  const auto multiply_piece = p.gate.weights.format ? multiply_gated_part : multiply_part;
  const Sharing sharing(p);
  sharing.for_each_piece([&](Range rows, Range columns) {
    if (!p.packed_b.format || !sharing.cuts_columns() || columns.end == p.n)
      return multiply_piece(p, rows, columns);
    PreparedProduct ahead = p;
    ahead.upcoming = p.packed_b.from(columns.end).data;
    multiply_piece(ahead, rows, columns);
  });
}

bool tile_reads_as_they_are(const Panels& b, DType rows, int64_t depth) {
  return rows == b.format->row_type && depth % b.step.depth == 0;
}

bool takes_other_rows(const PreparedProduct& p) {
  return p.has_panels_ready() && !p.patches && !tile_reads_as_they_are(p.packed_b, p.a.dtype, p.k);
}

PreparedProduct some_rows(PreparedProduct p, Range rows) {
  p.m = rows.size();
  p.a = p.a.from(rows.begin, 0);
  p.epilogue = p.epilogue.from(rows.begin, 0);
  return p;
}

void normalize_rows(const Product& p, Range rows, float* to) {
  for (int64_t i = rows.begin; i < rows.end; ++i) {
    const float* x = p.a.at<float>(i, 0);
    const float mean_square = simd::centered_dot(x, 0, x, 0, p.k) / p.k;
    simd::normalize(x, 0, 1 / std::sqrt(mean_square + p.norm.epsilon), p.norm.scale, nullptr,
                    to + i * p.k, p.k);
  }
}

// A number of rows at a time, which are then used while the cache has them. Threads that share the
// rows take more, since each stage ends in a wait.
void prepare_and_multiply(const PreparedProduct& p) {
  constexpr int64_t kBytesAtOnce = 768 << 10, kCacheLine = 64;
  static thread_local ThreadMemory memory;
  const Panels& b = p.packed_b;
  const int64_t stride = pieces_for(b.steps * b.step.row_bytes, kCacheLine) * kCacheLine;
  const int64_t height = even_block(
      p.m, thread_limit() == 1 ? kBlockRows : std::max(2 * kBlockRows, kBytesAtOnce / stride));
  const bool prepares = takes_other_rows(p);
  std::byte* rows = memory.bytes(height * (stride + (p.norm.scale ? p.k * sizeof(float) : 0)));
  auto* normalized = reinterpret_cast<float*>(rows + height * stride);
  for (int64_t top = 0; top < p.m; top += height) {
    PreparedProduct part = some_rows(p, {top, std::min(top + height, p.m)});
    const MatrixView a = p.norm.scale ? MatrixView{normalized, p.k, 1} : part.a;
    std::atomic<bool> is_declined = false;
    parallel_for(part.m, p.k, [&](int64_t begin, int64_t end) {
      if (p.norm.scale) normalize_rows(part, {begin, end}, normalized);
      if (prepares && !b.format->prepare_rows(a.from(begin, 0), end - begin, p.k, b.step,
                                              rows + begin * stride, stride))
        is_declined = true;
    });
    part.unpacks |= is_declined;
    part.a = prepares && !is_declined ? MatrixView{rows, stride, 1, DType::UInt8} : a;
    share_among_threads(part);
  }
}

}  // namespace

void multiply(const Product& product) {
  const WeightFormat* format = product.packed_b.format;
  PreparedProduct p{product};
  if (format && format->unpack) {
    const bool is_unprepared =
        p.patches && p.a.dtype == DType::Float32 && p.a.dtype != format->row_type;
    p.unpacks = is_unprepared || p.m > format->most_tile_rows;
  }
  if (p.m == 0) return;
  if (!takes_other_rows(p) && !p.norm.scale) return share_among_threads(p);
  // Rows that only one thread uses are prepared by that thread, just before it does.
  const Sharing sharing(p);
  if (!sharing.cuts_only_rows()) return prepare_and_multiply(p);
  sharing.for_each_piece([&](Range rows, Range) { prepare_and_multiply(some_rows(p, rows)); });
}

PixelForm::PixelForm(const Panels& weights, DType dtype, int64_t channels)
    : weights(weights),
      dtype(dtype),
      channels(channels),
      is_plain(tile_reads_as_they_are(weights, dtype, channels)),
      bytes(is_plain ? channels * size_of(dtype)
                     : pieces_for(channels, weights.step.depth) * weights.step.row_bytes) {}

bool PixelForm::prepare(const void* pixels, int64_t count, std::byte* to) const {
  if (is_plain) std::memcpy(to, pixels, count * bytes);
  return is_plain || weights.format->prepare_rows({pixels, channels, 1, dtype}, count, channels,
                                                  weights.step, to, bytes);
}

PixelForm PixelForm::unprepared() const {
  PixelForm form = *this;
  form.is_plain = true;
  form.bytes = channels * size_of(dtype);
  return form;
}

}  // namespace plait::cpu
