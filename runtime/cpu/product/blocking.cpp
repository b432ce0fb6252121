#include "runtime/cpu/product/blocking.h"

#include <algorithm>

#include "ir/axes.h"
#include "runtime/cpu/simd/matrices.h"
#include "runtime/cpu/thread_memory.h"

namespace plait::cpu {
namespace {

// The part of a panel that meets kBlockBytes of each row stays in the nearest caches, while
// kBlockRows rows stream past.
constexpr int64_t kBlockDepth = 384, kBlockBytes = kBlockDepth * sizeof(float);
constexpr Step kFloatStep{1, sizeof(float), sizeof(float)};

const std::byte* bytes_at(const void* data) {
  return static_cast<const std::byte*>(data);
}

void find_patches(const Patches& patches, const std::byte* image, Range rows,
                  const std::byte** starts) {
  const int64_t width = patches.sizes.back(), stride = patches.strides.back();
  for (int64_t line = rows.begin / width, row = rows.begin; row < rows.end; ++line) {
    int64_t start = (row - line * width) * stride, rest = line;
    for (int64_t axis = std::ssize(patches.sizes) - 2; axis >= 0; rest /= patches.sizes[axis--])
      start += rest % patches.sizes[axis] * patches.strides[axis];
    for (; row < std::min(rows.end, (line + 1) * width); ++row, start += stride)
      *starts++ = image + start;
  }
}

// All depths here count steps of the weights' format.
class BlockedProduct {
 public:
  explicit BlockedProduct(const PreparedProduct& product)
      : p_(product),
        b_(product.packed_b),
        tile_format_(product.has_panels_ready() ? *b_.format : simd::float32_format()),
        step_(b_.format ? b_.step : kFloatStep),
        steps_(b_.format ? b_.steps : product.k),
        step_bytes_(product.unpacks ? step_.depth * sizeof(float) : step_.row_bytes),
        segments_(product.patches ? std::ssize(product.patches->segment_offsets) : 1),
        segment_offsets_(product.patches ? product.patches->segment_offsets.data() : &kNoOffset),
        segment_steps_(steps_ / segments_),
        sums_in_y_(tile_format_.sum_type == DType::Float32 && product.epilogue.stays_float()) {}

  void run(Range rows, Range columns) {
    const auto [most_rows, width] = block_size(columns.size());
    const int64_t height = even_block(rows.size(), most_rows);
    for (int64_t top = rows.begin; top < rows.end; top += height) {
      const Range some_rows{top, std::min(top + height, rows.end)};
      if (!p_.a_is_transposed()) find_rows(some_rows);
      for (int64_t left = columns.begin; left < columns.end; left += width) {
        const Range part{left, std::min(left + width, columns.end)};
        if (b_.format) {
          const bool is_last = part.end == columns.end && some_rows.end == rows.end;
          next_block_ = packed_panel(part.end < columns.end ? part.end : columns.begin, 0);
          if (is_last && p_.upcoming) next_block_ = p_.upcoming;
        }
        block(some_rows, part);
      }
    }
  }

 private:
  // Integer sums come so fast that, unless they are deep, they must wait for their epilogue in the
  // first-level cache.
  std::pair<int64_t, int64_t> block_size(int64_t columns) const {
    constexpr int64_t kShallowSteps = 128;
    if (tile_format_.sum_type != DType::Int32 || !p_.epilogue.requantizes())
      return {kBlockRows, kBlockColumns};
    return {steps_ < kShallowSteps && columns > 32 ? kBlockRows / 2 : kBlockRows, 64};
  }

  void find_rows(Range rows) {
    const std::byte* a = bytes_at(p_.a.data);
    if (p_.patches) {
      find_patches(*p_.patches, a, rows, a_rows_);
    } else {
      const int64_t stride = p_.a.row_stride * size_of(p_.a.dtype);
      for (int64_t i = 0; i < rows.size(); ++i) a_rows_[i] = a + (rows.begin + i) * stride;
    }
    // Prepared rows are unsigned bytes, perhaps widened with zeros.
    if (b_.zeros) {
      simd::sum_bytes(a_rows_, rows.size(), segment_offsets_, segments_,
                      segment_steps_ * step_bytes_, row_sums_);
    }
  }

  void transpose_rows(Range rows, Range depths) {
    static thread_local ThreadMemory memory;
    const int64_t first = depths.begin * step_.depth, depth = elements_in(depths);
    const int64_t stride = depth + 16;  // so that the rows do not share cache sets
    float* copy = memory.floats(rows.size() * stride);
    simd::transpose(p_.a.at<float>(rows.begin, first), p_.a.column_stride, copy, stride, depth,
                    rows.size());
    for (int64_t i = 0; i < rows.size(); ++i) a_rows_[i] = bytes_at(copy + i * stride);
  }

  // A matrix's last step may be a part of one.
  int64_t elements_in(Range depths) const {
    return std::min(depths.end * step_.depth, p_.k) - depths.begin * step_.depth;
  }

  void block(Range rows, Range columns) {
    const Epilogue epilogue = p_.epilogue.from(rows.begin, columns.begin);
    if (sums_in_y_) {
      sum_block(rows, columns, epilogue);
      return epilogue.activate(rows.size(), columns.size());
    }
    static thread_local ThreadMemory memory;
    const int64_t stride = simd::whole_vectors(columns.size());
    void* sums = memory.bytes(rows.size() * stride * 4);
    sum_block(rows, columns, {.y = sums, .stride = stride, .alpha = epilogue.alpha});
    const Panels b = b_.from(columns.begin);
    simd::finish(
        {sums, stride, tile_format_.sum_type, p_.a_zero, b.column_sums, b.zeros, row_sums_},
        epilogue, rows.size(), columns.size());
  }

  // Goes through the depth in parts: several whole segments, or a piece of one. The tile applies
  // what it can of `in_tile`.
  void sum_block(Range rows, Range columns, const Epilogue& in_tile) {
    const bool is_transposed = p_.a_is_transposed();
    const bool reuses_panels = rows.size() > kTileRows || !p_.has_panels_ready() || is_transposed;
    const int64_t limit = std::max<int64_t>(reuses_panels ? kBlockBytes / step_bytes_ : steps_, 1);
    const int64_t piece = even_block(segment_steps_, limit);
    const int64_t together =
        segments_ == 1 ? 1 : even_block(segments_, std::max<int64_t>(limit / segment_steps_, 1));
    for (int64_t segment = 0; segment < segments_; segment += together) {
      int64_t done = 0;
      do {
        const int64_t segments = std::min(together, segments_ - segment);
        const int64_t steps = std::min(piece, segment_steps_ - done);
        const int64_t first = segment * segment_steps_ + done;
        const Range depths{first, first + segments * steps};
        if (is_transposed) transpose_rows(rows, depths);
        const int64_t offset = is_transposed ? 0 : segment_offsets_[segment] + done * step_bytes_;
        PanelProduct product{.rows = rows.size(),
                             .a_rows = a_rows_,
                             .segment_offsets = segments > 1 ? segment_offsets_ + segment : &offset,
                             .segments = segments,
                             .steps = p_.unpacks ? elements_in({first, first + steps}) : steps,
                             .step = &step_,
                             .sums_stride = in_tile.stride,
                             .alpha = in_tile.alpha,
                             .clamps = depths.end == steps_ && in_tile.clamps(),
                             .low = in_tile.low(),
                             .high = in_tile.high()};
        multiply_panels(product, columns, depths, in_tile);
        done += piece;
      } while (done < segment_steps_);
    }
  }

  void multiply_panels(PanelProduct& product, Range columns, Range depths,
                       const Epilogue& in_tile) {
    const bool is_first = depths.begin == 0;
    for (int64_t column = columns.begin; column < columns.end; column += width_) {
      product.columns = std::min(width_, columns.end - column);
      b_.format ? point_at_panel(product, column, columns, depths)
                : point_at_matrix(product, column, depths);
      const int64_t j = column - columns.begin;
      product.sums = static_cast<std::byte*>(in_tile.y) + j * 4;
      product.bias = is_first && in_tile.bias ? in_tile.bias + j : nullptr;
      const float* residual = in_tile.residual ? in_tile.residual + j : nullptr;
      product.addend = is_first ? residual : static_cast<const void*>(product.sums);
      tile_format_.tile(product);
    }
  }

  int64_t panel_columns(int64_t column) const {
    return p_.n - column >= width_ ? width_ : simd::whole_vectors(p_.n - column);
  }

  const std::byte* packed_panel(int64_t column, int64_t depth) const {
    return b_.data + (column * steps_ + depth * panel_columns(column)) * step_.column_bytes;
  }

  const std::byte* panel_after(int64_t column, Range columns, Range depths) const {
    if (column + width_ < columns.end) return packed_panel(column + width_, depths.begin);
    return depths.end == steps_ ? next_block_ : packed_panel(columns.begin, depths.end);
  }

  float* spare_panel() const {
    static thread_local ThreadMemory memory;
    return memory.floats(std::max(kBlockDepth, step_.depth) * width_);
  }

  void point_at_panel(PanelProduct& product, int64_t column, Range columns, Range depths) const {
    const int64_t width = panel_columns(column);
    product.b = packed_panel(column, depths.begin);
    product.upcoming = panel_after(column, columns, depths);
    product.b_stride = product.upcoming_stride = width * step_.column_bytes;
    if (!p_.unpacks) return;
    float* floats = spare_panel();
    b_.format->unpack(product.b, step_, depths.size(), width, floats);
    product.b = bytes_at(floats);
    product.b_stride = width * sizeof(float);
    product.upcoming_stride = pieces_for(product.upcoming_stride, step_.depth);
  }

  // A panel that few rows use is read where it lies, if it is made of whole vectors.
  void point_at_matrix(PanelProduct& product, int64_t column, Range depths) const {
    const int64_t width = panel_columns(column);
    const bool in_place = p_.b.column_stride == 1 && width == product.columns;
    if (in_place && (product.rows <= 2 * kTileRows || p_.b.row_stride <= 128)) {
      product.b = bytes_at(p_.b.at<float>(depths.begin, column));
      product.b_stride = p_.b.row_stride * sizeof(float);
      return;
    }
    auto* panel = reinterpret_cast<std::byte*>(spare_panel());
    tile_format_.pack({p_.b, p_.k, p_.n}, step_, depths, {column, column + product.columns}, panel);
    product.b = panel;
    product.b_stride = width * sizeof(float);
  }

  static constexpr int64_t kNoOffset = 0;
  const PreparedProduct& p_;
  const Panels& b_;
  const WeightFormat& tile_format_;
  const Step& step_;
  const int64_t steps_;
  /// What a step takes of a row, as the tile reads it.
  const int64_t step_bytes_;
  const int64_t segments_;
  const int64_t* segment_offsets_;
  const int64_t segment_steps_;
  const bool sums_in_y_;
  const int64_t width_ = simd::panel_width();
  /// The first panel that is read after the current block.
  const std::byte* next_block_ = nullptr;
  const std::byte* a_rows_[kBlockRows];
  int32_t row_sums_[kBlockRows];
};

// With a row or two, transposing B would cost more than the product.
bool suits_dot_products(const Product& p) {
  return p.m <= 2 && !p.patches && p.a.column_stride == 1 && p.b.row_stride == 1 &&
         p.b.column_stride != 1 && p.epilogue.stays_float();
}

void take_dot_products(const Product& p, Range rows, Range columns) {
  const Epilogue e = p.epilogue.from(rows.begin, columns.begin);
  for (int64_t i = 0; i < rows.size(); ++i) {
    simd::dot_products(p.a.at<float>(rows.begin + i, 0), p.b.at<float>(0, columns.begin),
                       p.b.column_stride, p.k, columns.size(), e.alpha, e.floats() + i * e.stride);
  }
  if (e.bias || e.residual || e.activation.op != simd::MapOp::Copy)
    simd::finish({e.y, e.stride}, e, rows.size(), columns.size());
}

// Where several blocks of rows would each pack the same panels, those are packed once, beforehand.
void pack_and_multiply(const PreparedProduct& p, Range rows, Range columns) {
  static thread_local ThreadMemory memory;
  const WeightFormat& format = simd::float32_format();
  for (int64_t column = columns.begin; column < columns.end; column += kBlockColumns) {
    PreparedProduct strip = p;
    strip.n = std::min(kBlockColumns, columns.end - column);
    strip.epilogue = p.epilogue.from(0, column);
    const WeightMatrix b{p.b.from(0, column), p.k, strip.n};
    strip.packed_b = pack(format, b, memory.bytes(packed_bytes(format, b)));
    BlockedProduct(strip).run(rows, {0, strip.n});
  }
}

}  // namespace

int64_t even_block(int64_t total, int64_t limit) {
  return total <= limit ? total : pieces_for(total, pieces_for(total, limit));
}

void multiply_part(const PreparedProduct& p, Range rows, Range columns) {
  constexpr int64_t kDeepestStrip = 4096;
  if (rows.size() <= 0 || columns.size() <= 0) return;
  if (!p.packed_b.format) {
    if (suits_dot_products(p)) return take_dot_products(p, rows, columns);
    if (rows.size() > kBlockRows && p.k <= kDeepestStrip)
      return pack_and_multiply(p, rows, columns);
  }
  BlockedProduct(p).run(rows, columns);
}

}  // namespace plait::cpu
