// Pooling over regions of interest: RoiAlign and MaxRoiPool.
//
// Each region is cut into bins, whose sizes depend on the data. A decomposition gives every bin as
// many samples as the largest needs, in tensors [1, region, row, column, sample row, sample
// column]. That serves gradients; RoiAlign, which detectors run on thousands of regions, also has a
// kernel.
#include "ops/nn/regions.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/parallel.h"
#include "ops/nn/families.h"
#include "ops/nn/formulas.h"
#include "ops/nn/interpolation.h"

namespace plait {
namespace {

enum Input { X, Regions, BatchIndices };

constexpr int kSamplesRank = 6;
constexpr int kRegionAxis = 1;
constexpr int kFirstBinAxis = 2;
constexpr int kFirstSampleAxis = 4;

Value along_axis(Builder& b, const Value& vector, int axis) {
  Ints others = axes_between(0, kSamplesRank);
  others.erase(others.begin() + axis);
  return b.unsqueeze(vector, others);
}

// 0, 1, ... up to the greatest of the counts, and at least 0.
Value sample_numbers(Builder& b, const Value& counts, int axis) {
  const Value most = b.max({b.reduce_max(counts, {}, {.keepdims = false}), 1});
  const Value numbers = b.range(0, b.cast(most, DType::Int64), 1);
  return along_axis(b, b.cast(numbers, counts.dtype()), kFirstSampleAxis + axis);
}

// The batch is read as one more axis of a single image.
std::vector<Value> read_regions(Builder& b, const Value& x, const Value& batch_indices,
                                const Taps& rows, const Taps& columns) {
  // Through a Gather, which refuses an index that is out of range.
  const Value checked = b.gather(positions(b, x.dim(0)), as_type(b, batch_indices, DType::Int64));
  const Taps samples{{along_axis(b, checked, kRegionAxis), {}}};
  return weighted_reads(b, b.unsqueeze(channels_last(b, x), {0}), {samples, rows, columns},
                        Outside::Border);
}

// [1, region, row, column, channel] -> [region, channel, row, column]
Value as_pooled(Builder& b, const Value& bins, DType dtype) {
  return as_type(b, channels_first(b, b.squeeze(bins, {0})), dtype);
}

// RoiAlign

void roi_align_shape(ShapeContext& c) {
  const AlignSettings settings(c.attrs());
  const Dims& x = shape_of_rank(c, X, "x", 4);
  const Dim regions = shape_of_rank(c, Regions, "rois", 2)[0];
  require(!provably_le(x[2] * x[3], 0), "x {} has no cells to sample", x);
  require_shape(c, Regions, "rois", {regions, 4});
  require_shape(c, BatchIndices, "batch_indices", {regions});
  c.set_shape(0, {regions, x[1], settings.bins[0], settings.bins[1]});
}

template <class T>
struct CellWeight {
  int64_t cell;
  T weight;
};

// The two cells of each sample of each bin along one axis. A sample more than a cell outside the
// image has no weight.
template <class T>
std::vector<CellWeight<T>> sample_axis(const AlignSettings& s, const T* corners, int axis,
                                       int64_t size) {
  const T start = corners[1 - axis] * T(s.scale) - T(s.half_pixel ? 0.5 : 0);
  T length = corners[3 - axis] * T(s.scale) - T(s.half_pixel ? 0.5 : 0) - start;
  if (!s.half_pixel) length = std::max(length, T(1));
  const T bin_size = length / T(s.bins[axis]);
  const T count = s.samples > 0 ? T(s.samples) : std::ceil(bin_size);
  require(std::isfinite(length) && count <= AlignSettings::kMostSamples, "a region spans {} cells",
          length);

  std::vector<CellWeight<T>> cells;
  for (int64_t bin = 0; bin < s.bins[axis]; ++bin) {
    for (int64_t i = 0; i < count; ++i) {
      const T at = start + T(bin) * bin_size + (T(i) + T(0.5)) * bin_size / count;
      const T weight = at >= -1 && at <= T(size) ? 1 : 0;
      const T clamped = std::clamp(at, T(0), T(size - 1));
      const int64_t low = std::min(static_cast<int64_t>(clamped), size - 1);
      const T fraction = clamped - T(low);
      cells.push_back({low, weight * (1 - fraction)});
      cells.push_back({std::min(low + 1, size - 1), weight * fraction});
    }
  }
  return cells;
}

// ONNX's "max" is that of the weighted cells, not of the interpolated samples.
template <class T>
T pool_bin(const T* plane, int64_t width, std::span<const CellWeight<T>> rows,
           std::span<const CellWeight<T>> columns, bool takes_max) {
  if (rows.empty() || columns.empty()) return 0;
  T result = takes_max ? -std::numeric_limits<T>::infinity() : 0;
  for (const auto& row : rows) {
    for (const auto& column : columns) {
      const T term = row.weight * column.weight * plane[row.cell * width + column.cell];
      if (!takes_max) {
        result += term;
      } else if (term > result || std::isnan(term)) {
        result = term;
      }
    }
  }
  const size_t samples = rows.size() / 2 * (columns.size() / 2);
  return takes_max ? result : result / T(samples);
}

template <class T>
void align_region(const AlignSettings& s, const Tensor& x, int64_t sample, const T* corners, T* y) {
  require(0 <= sample && sample < x.dim(0), "batch index {} is outside [0, {})", sample, x.dim(0));
  const int64_t width = x.dim(3);
  const auto rows = sample_axis(s, corners, 0, x.dim(2));
  const auto columns = sample_axis(s, corners, 1, width);
  const size_t row_cells = rows.size() / s.bins[0];
  const size_t column_cells = columns.size() / s.bins[1];
  for (int64_t channel = 0; channel < x.dim(1); ++channel) {
    const T* plane = x.data<T>() + (sample * x.dim(1) + channel) * x.dim(2) * width;
    for (int64_t i = 0; i < s.bins[0]; ++i) {
      for (int64_t j = 0; j < s.bins[1]; ++j) {
        *y++ = pool_bin(plane, width, std::span(rows).subspan(i * row_cells, row_cells),
                        std::span(columns).subspan(j * column_cells, column_cells), s.takes_max);
      }
    }
  }
}

void roi_align_kernel(KernelContext& c) {
  const AlignSettings settings(c.attrs());
  const Ints samples = c.ints(BatchIndices);
  const int64_t pooled = c.output().size() / std::ssize(samples);
  parallel_for(std::ssize(samples), 32 * pooled, [&](int64_t begin, int64_t end) {
    dispatch_float(c.output().dtype(), [&]<class T>() {
      for (int64_t i = begin; i < end; ++i) {
        align_region(settings, c.input(X), samples[i], c.input(Regions).data<T>() + 4 * i,
                     c.output().data<T>() + i * pooled);
      }
    });
  });
}

struct AxisSamples {
  Taps taps;
  // How many samples a bin has, and whether each is one of those.
  Value count;
  Value is_used;
};

// What sample_axis() computes, as a graph.
AxisSamples sample_axis(Builder& b, const AlignSettings& s, const Value& regions, int axis,
                        const Dim& size) {
  const DType dtype = regions.dtype();
  const auto corner = [&](int64_t i) {
    return along_axis(b, pick(b, regions, 1, i), kRegionAxis) * s.scale - (s.half_pixel ? 0.5 : 0);
  };
  const Value start = corner(1 - axis);
  Value length = corner(3 - axis) - start;
  if (!s.half_pixel) length = b.max({length, 1});
  const Value bin_size = length / s.bins[axis];
  const Value count = s.samples > 0 ? size_as(b, s.samples, dtype) : b.ceil(bin_size);

  const Value bin = along_axis(b, positions(b, s.bins[axis], dtype), kFirstBinAxis + axis);
  const Value number = sample_numbers(b, count, axis);
  const Value at = start + bin * bin_size + (number + 0.5) * bin_size / b.max({count, 1});
  const Value is_used = b.less(number, count);
  const Value is_near = b.logical_and(b.greater_or_equal(at, -1), b.less_or_equal(at, size));
  Taps taps = linear_taps(b, b.clip(at, 0, size - 1));
  for (Tap& tap : taps) tap.weight = b.where(b.logical_and(is_used, is_near), tap.weight, 0);
  return {taps, count, is_used};
}

Results decompose_roi_align(Builder& b, const OpCall& c) {
  const AlignSettings settings(c.attrs);
  const Value x = widen(b, c.input(X));
  const Value regions = widen(b, c.input(Regions));
  const AxisSamples rows = sample_axis(b, settings, regions, 0, x.dim(2));
  const AxisSamples columns = sample_axis(b, settings, regions, 1, x.dim(3));
  const auto terms = read_regions(b, x, c.input(BatchIndices), rows.taps, columns.taps);

  const Ints sample_axes{kFirstSampleAxis, kFirstSampleAxis + 1};
  if (!settings.takes_max) {
    const Value count = b.unsqueeze(b.max({rows.count * columns.count, 1}), {-1});
    const Value means = b.reduce_sum(b.sum(terms) / count, sample_axes, {.keepdims = false});
    return as_pooled(b, means, c.input(X).dtype());
  }
  const Value is_used = b.unsqueeze(b.logical_and(rows.is_used, columns.is_used), {-1});
  const Value maxima =
      b.reduce_max(b.where(is_used, b.max(terms), -INFINITY), sample_axes, {.keepdims = false});
  return as_pooled(b, b.where(b.equal(maxima, -INFINITY), 0, maxima), c.input(X).dtype());
}

// MaxRoiPool

void max_roi_pool_shape(ShapeContext& c) {
  const Ints& bins = c.attrs()[attr::pooled_shape];
  require(bins.size() == 2 && bins[0] > 0 && bins[1] > 0,
          "pooled_shape needs two positive sizes, got {}", bins);
  const Dims& x = shape_of_rank(c, X, "x", 4);
  const Dim regions = shape_of_rank(c, Regions, "rois", 2)[0];
  require_shape(c, Regions, "rois", {regions, 5});
  c.set_shape(0, {regions, x[1], bins[0], bins[1]});
}

// A bin that is smaller than the largest repeats its last cell. An empty one gives 0.
Results decompose_max_roi_pool(Builder& b, const OpCall& c) {
  const Value x = widen(b, c.input(X));
  const Value regions = widen(b, c.input(Regions));
  const auto corner = [&](int64_t i) {
    const Value scaled = pick(b, regions, 1, i) * c.attrs[attr::spatial_scale];
    const Value rounded = b.sign(scaled) * b.floor(b.abs(scaled) + 0.5);  // halves away from 0
    return along_axis(b, b.cast(rounded, DType::Int64), kRegionAxis);
  };
  std::array<Taps, 2> cells;
  std::array<Value, 2> is_empty;
  for (int axis = 0; axis < 2; ++axis) {
    const int64_t bins = c.attrs[attr::pooled_shape][axis];
    const Value start = corner(2 - axis);
    const Value length = b.max({corner(4 - axis) - start + 1, 1});
    const Value bin = along_axis(b, positions(b, bins), kFirstBinAxis + axis);
    const Value begin = b.clip(start + bin * length / bins, 0, x.dim(2 + axis));
    const Value end = b.clip(start + ((bin + 1) * length + (bins - 1)) / bins, 0, x.dim(2 + axis));
    cells[axis] = {{b.min({begin + sample_numbers(b, end - begin, axis), end - 1}), {}}};
    is_empty[axis] = b.less_or_equal(end, begin);
  }
  const Value read = read_regions(b, x, pick(b, regions, 1, 0), cells[0], cells[1])[0];
  const Value counted = b.where(b.unsqueeze(b.logical_or(is_empty[0], is_empty[1]), {-1}), 0, read);
  const Value maxima =
      b.reduce_max(counted, {kFirstSampleAxis, kFirstSampleAxis + 1}, {.keepdims = false});
  return as_pooled(b, maxima, c.input(X).dtype());
}

}  // namespace

AlignSettings::AlignSettings(const Attributes& attrs)
    : bins{attrs[attr::output_height], attrs[attr::output_width]},
      samples(attrs[attr::sampling_ratio]),
      scale(attrs[attr::spatial_scale]),
      takes_max(choice(attrs, attr::mode, {"avg", "max"}) == 1),
      half_pixel(choice(attrs, attr::coordinate_transformation_mode,
                        {"output_half_pixel", "half_pixel"}) == 1) {
  require(bins[0] > 0 && bins[1] > 0, "the output's sizes must be positive, got {}", bins);
  require(samples <= kMostSamples, "sampling_ratio {} exceeds {}", samples, kMostSamples);
}

void register_regions(OpRegistry& r) {
  r.define(op::RoiAlign)
      .shape(roi_align_shape)
      .kernel(roi_align_kernel)
      .decompose(decompose_roi_align)
      .with(Trait::Widened);
  r.define(op::MaxRoiPool).shape(max_roi_pool_shape).decompose(decompose_max_roi_pool);
}

}  // namespace plait
