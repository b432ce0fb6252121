#include "runtime/cpu/product/product.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "base/parallel.h"
#include "base/work_sharing.h"
#include "ir/axes.h"
#include "runtime/cpu/product/blocking.h"
#include "runtime/cpu/simd/matrices.h"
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

void share_among_threads(const PreparedProduct& p) {
  // A tile takes about as long for four bytes of a row, whatever they hold.
  const Panels& b = p.packed_b;
  const int64_t depth = p.has_panels_ready() ? b.steps * b.step.row_bytes / 4 : p.k;
  const double work =
      static_cast<double>(p.m + kRowsPerRead) * p.n * (depth + 8) / kMultiplicationsPerThread;
  const int threads = work < 2 ? 1 : static_cast<int>(std::min<double>(work, thread_limit()));
  if (threads == 1) return multiply_part(p, {0, p.m}, {0, p.n});
  const int64_t width = simd::panel_width(), panels = pieces_for(p.n, width);
  const int down = row_groups(p, threads, panels), across = threads / down;
  // A part is cut along its longer side, into pieces that still use what they read many times.
  // Each piece makes B's panels and transposes A anew, if they need it, so then it must be larger.
  constexpr int64_t kMostPieces = 8, kPieceRows = 48, kPieceColumns = 64;
  const int64_t by_rows = p.has_panels_ready() ? p.m / down / kPieceRows : 0;
  const int64_t by_columns = p.n / across / (p.a_is_transposed() ? kBlockColumns : kPieceColumns);
  const int64_t affordable = static_cast<int64_t>(work) / threads / 4;
  const int pieces =
      std::clamp<int64_t>(std::min(std::max(by_rows, by_columns), affordable), 1, kMostPieces);
  const bool cuts_rows = by_rows > by_columns;
  const auto nth = [](int64_t index, int64_t count, int64_t total) {
    return Range{total * index / count, total * (index + 1) / count};
  };
  share_pieces(threads, pieces, [&](int part, int64_t piece) {
    const int64_t i = part / across, j = part % across;
    const Range rows = cuts_rows ? nth(i * pieces + piece, down * pieces, p.m) : nth(i, down, p.m);
    const Range span =
        cuts_rows ? nth(j, across, panels) : nth(j * pieces + piece, across * pieces, panels);
    PreparedProduct ahead = p;
    if (b.format && !cuts_rows && span.end < panels) ahead.upcoming = b.from(span.end * width).data;
    multiply_part(ahead, rows, {span.begin * width, std::min(p.n, span.end * width)});
  });
}

bool tile_reads_as_they_are(const Panels& b, DType rows, int64_t depth) {
  return rows == b.format->row_type && depth % b.step.depth == 0;
}

// A number of rows at a time, which are then used while the cache has them.
void prepare_and_multiply(const Product& p) {
  constexpr int64_t kBytesAtOnce = 768 << 10, kFewestRowsAtOnce = 288, kCacheLine = 64;
  static thread_local ThreadMemory memory;
  const Panels& b = p.packed_b;
  const int64_t stride = pieces_for(b.steps * b.step.row_bytes, kCacheLine) * kCacheLine;
  const int64_t height = even_block(p.m, std::max(kFewestRowsAtOnce, kBytesAtOnce / stride));
  std::byte* rows = memory.bytes(height * stride);
  for (int64_t top = 0; top < p.m; top += height) {
    PreparedProduct part{p};
    part.m = std::min(height, p.m - top);
    part.a = p.a.from(top, 0);
    part.epilogue = p.epilogue.from(top, 0);
    std::atomic<bool> is_declined = false;
    parallel_for(part.m, stride / 4, [&](int64_t begin, int64_t end) {
      if (!b.format->prepare_rows(part.a.from(begin, 0), end - begin, p.k, b.step,
                                  rows + begin * stride, stride))
        is_declined = true;
    });
    part.unpacks = is_declined;
    if (!part.unpacks) part.a = {rows, stride, 1, DType::UInt8};
    share_among_threads(part);
  }
}

}  // namespace

void multiply(const Product& p) {
  const WeightFormat* format = p.packed_b.format;
  const bool is_plain = !format || tile_reads_as_they_are(p.packed_b, p.a.dtype, p.k);
  // See PixelForm for patches.
  const bool unpacks =
      format && format->unpack && (p.m > format->most_tile_rows || (p.patches && !is_plain));
  if (is_plain || unpacks || p.patches) return share_among_threads({p, unpacks});
  prepare_and_multiply(p);
}

// Weights that can be unpacked always meet plain floats, since an image's rows are many.
PixelForm::PixelForm(const Panels& weights, DType dtype, int64_t channels)
    : weights(weights),
      dtype(dtype),
      channels(channels),
      is_plain(weights.format->unpack || tile_reads_as_they_are(weights, dtype, channels)),
      bytes(is_plain ? channels * size_of(dtype)
                     : pieces_for(channels, weights.step.depth) * weights.step.row_bytes) {}

void PixelForm::prepare(const void* pixels, int64_t count, std::byte* to) const {
  if (is_plain) {
    std::memcpy(to, pixels, count * bytes);
  } else {
    weights.format->prepare_rows({pixels, channels, 1, dtype}, count, channels, weights.step, to,
                                 bytes);
  }
}

}  // namespace plait::cpu
