#include "runtime/cpu/product/packing.h"

#include <algorithm>

#include "base/parallel.h"
#include "ir/axes.h"
#include "plait/op/check.h"
#include "runtime/cpu/product/weight_pool.h"
#include "runtime/cpu/simd/bytes.h"
#include "runtime/cpu/simd/matrices.h"

namespace plait::cpu {
namespace {

// In the order of preference.
constexpr const WeightFormat& (*kFormats[])() = {
    simd::integer_blocks_of_4_bits_format,  // MatMulNBits, if it allows 8-bit rows
    simd::integer_blocks_of_8_bits_format,
    simd::blocks_of_4_bits_format,
    simd::blocks_of_8_bits_format,
    simd::int8_format,
    simd::widened_int8_format,  // where the instruction for bytes would saturate
    simd::bfloat16_format,      // this or the next, if it was asked for
    simd::int16_format,
    simd::float16_format,
    simd::float32_format,
};

int64_t steps_of_tap(const WeightMatrix& w, const Step& step) {
  return pieces_for(w.depth / w.taps, step.depth);
}

// Each group's last panel is only as wide as the vectors that its columns need.
int64_t padded_columns(const WeightMatrix& w) {
  return w.groups * simd::whole_vectors(w.columns / w.groups);
}

// Integer formats hold signed weights: unsigned ones, and their zero points, are 128 less.
void find_zero_point_terms(const WeightMatrix& w, Range columns, int32_t* sums, int32_t* zeros) {
  const uint8_t flip = sign_flip(w.values.dtype);
  const MatrixView& m = w.values;
  const auto* first = m.at<uint8_t>(0, columns.begin);
  if (m.column_stride == 1) {
    simd::sum_byte_columns(first, flip, m.row_stride, w.depth, columns.size(), sums);
  } else {
    simd::sum_byte_rows(first, flip, m.column_stride, columns.size(), w.depth, sums);
  }
  for (int64_t j = 0; j < columns.size(); ++j) {
    const int32_t unsigned_zero = static_cast<int32_t>(w.zero_point(columns.begin + j)) + flip;
    sums[j] -= static_cast<int32_t>(w.depth) * unsigned_zero;
    zeros[j] = unsigned_zero - 128;
  }
}

}  // namespace

const WeightFormat* format_for(const WeightMatrix& w) {
  for (const auto format : kFormats) {
    if (format().suits(w)) return &format();
  }
  return nullptr;
}

Panels Panels::from(int64_t column) const {
  Panels part = *this;
  part.data += column * steps * step.column_bytes;
  if (column_sums) part.column_sums += column;
  if (zeros) part.zeros += column;
  return part;
}

Panels Panels::group(int64_t index, int64_t columns) const {
  return from(index * simd::whole_vectors(columns));
}

size_t packed_bytes(const WeightFormat& format, const WeightMatrix& w) {
  const Step step = format.step(w);
  const size_t terms = format.sum_type == DType::Int32 ? 2 * sizeof(int32_t) : 0;
  return padded_columns(w) * (w.taps * steps_of_tap(w, step) * step.column_bytes + terms);
}

Panels pack(const WeightFormat& format, const WeightMatrix& w, void* memory) {
  const Step step = format.step(w);
  const int64_t tap_depth = w.depth / w.taps, tap_steps = steps_of_tap(w, step);
  const int64_t group_columns = w.columns / w.groups, padded = padded_columns(w);
  const int64_t width = simd::panel_width(), group_panels = pieces_for(group_columns, width);
  const int64_t column_bytes = w.taps * tap_steps * step.column_bytes;
  auto* data = static_cast<std::byte*>(memory);
  auto* terms = reinterpret_cast<int32_t*>(data + padded * column_bytes);
  const bool is_integer = format.sum_type == DType::Int32;
  if (is_integer) std::fill_n(terms + padded, padded, 0);

  parallel_for(w.groups * group_panels, w.depth * width / 4, [&](int64_t begin, int64_t end) {
    for (int64_t panel = begin; panel < end; ++panel) {
      const int64_t group = panel / group_panels, left = panel % group_panels * width;
      const int64_t first = group * group_columns + left, place = group * padded / w.groups + left;
      const Range columns{first, first + std::min(width, group_columns - left)};
      const int64_t tap_bytes = tap_steps * simd::whole_vectors(columns.size()) * step.column_bytes;
      for (int64_t tap = 0; tap < w.taps; ++tap) {
        format.pack(w, step, {tap * tap_depth, (tap + 1) * tap_depth}, columns,
                    data + place * column_bytes + tap * tap_bytes);
      }
      if (is_integer) find_zero_point_terms(w, columns, terms + place, terms + padded + place);
    }
  });

  Panels panels{&format, step, w.taps * tap_steps, data};
  if (is_integer) panels.column_sums = terms;
  if (is_integer && std::count(terms + padded, terms + 2 * padded, 0) < padded)
    panels.zeros = terms + padded;
  return panels;
}

PackedWeights::PackedWeights(const WeightMatrix& w) {
  const WeightFormat* chosen = format_for(w);
  require(chosen != nullptr, "no format holds weights of {}", w.values.dtype);
  // Formats with one `pack` differ only in the rows that they take.
  const Step step = chosen->step(w);
  const Ints layout{reinterpret_cast<intptr_t>(chosen->pack),
                    w.values.row_stride,
                    w.values.column_stride,
                    w.depth,
                    w.columns,
                    w.taps,
                    w.groups,
                    step.depth,
                    step.column_bytes};
  struct Packed {
    Panels panels;
    std::shared_ptr<void> memory;
  };
  memory_ = shared_weight(w.sources, layout, [&] {
    std::shared_ptr<void> memory = allocate_weight(packed_bytes(*chosen, w));
    return std::make_shared<Packed>(pack(*chosen, w, memory.get()), memory);
  });
  static_cast<Panels&>(*this) = static_cast<const Packed*>(memory_.get())->panels;
  this->format = chosen;
  this->step = step;
}

}  // namespace plait::cpu
