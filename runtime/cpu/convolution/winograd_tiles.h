// The stages of Winograd's convolution, each for some of the tiles of channels-last images.
#pragma once

#include <mutex>

#include "runtime/cpu/convolution/direct_convolution.h"
#include "runtime/cpu/simd/winograd.h"

namespace plait::cpu {

/// A cache line between the points keeps them out of one another's cache sets.
constexpr int64_t kPointGap = 16;

/// The 3x3 taps of each pair of an input channel and a filter.
struct FilterTaps {
  /// w is [filters, channels, 3, 3].
  static FilterTaps of(const Tensor& w);
  /// Those of the convolution that gives the gradient of the input.
  FilterTaps transposed() const {
    return {data, filters, channels, filter_stride, channel_stride, !is_flipped};
  }

  FilterTaps of_channels(Range some) const {
    return {data + some.begin * channel_stride,
            some.size(),
            filters,
            channel_stride,
            filter_stride,
            is_flipped};
  }

  const float* data;
  int64_t channels, filters, channel_stride, filter_stride;
  bool is_flipped = false;
};

/// For each point, a matrix [channels, filters] in the panels of a product.
class WinogradWeights {
 public:
  static int64_t floats(int64_t channels, int64_t filters);
  WinogradWeights(const FilterTaps& taps, Range filters, float* memory);

  Panels operator[](int64_t point) const;
  /// Packs the points anew in int16, after which only `gains` still lies in the given memory.
  void round_to_int16();

  int64_t channels, filters;
  /// See simd::WinogradInput.
  float* gains;

 private:
  float* points_;
  std::vector<PackedWeights> rounded_;
};

/// A row of numbers for each point of each tile of a batch.
struct Points {
  float* at(int64_t tile, int64_t point = 0) const {
    return data + tile * tile_stride + point * point_stride;
  }

  float* data;
  int64_t tile_stride, point_stride;
};

class WinogradTiles {
 public:
  /// Whether outputs of these sizes have enough tiles to pay for reading four times the weights.
  static bool pay(int64_t images, int64_t height, int64_t width);
  WinogradTiles(const float* x, int64_t images, int64_t channels, const Window& window);

  int64_t count() const { return count_; }
  /// With `gains`, notes the tiles in which an outlier, an infinity or NaN would leave its windows.
  void transform_input(Range tiles, Range channels, const float* gains, const Points& points);
  void transform_output(Range tiles, const Points& products, int64_t filters,
                        const Epilogue& y) const;
  /// Where the tile lies in an output.
  simd::WinogradOutput output_of(int64_t tile, const Epilogue& y, int64_t filters) const;

  /// All stages, for a batch of tiles. Any threads may call this at once.
  void convolve(Range tiles, const WinogradWeights& weights, const Epilogue& y);
  bool has_outliers() const { return !with_outliers_.empty(); }
  /// Computes the tiles that were noted again, directly.
  void mend_outliers(const DirectConvolution& direct, const Epilogue& y);

 private:
  struct Place;

  void find_pixels(int64_t tile, int64_t channel, const float** pixels) const;

  const float* x_;
  int64_t channels_, count_;
  const Window& window_;
  std::mutex mutex_;
  Ints with_outliers_;
};

}  // namespace plait::cpu
