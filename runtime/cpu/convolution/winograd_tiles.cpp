#include "runtime/cpu/convolution/winograd_tiles.h"

#include <algorithm>

#include "base/parallel.h"
#include "ir/axes.h"
#include "runtime/cpu/simd/matrices.h"
#include "runtime/cpu/thread_memory.h"

namespace plait::cpu {
namespace {

using simd::kWinogradInput;
using simd::kWinogradOutput;
using simd::kWinogradPoints;

int64_t tiles_along(int64_t size) {
  return pieces_for(size, kWinogradOutput);
}

int64_t floats_of_point(int64_t channels, int64_t filters) {
  return channels * simd::whole_vectors(filters) + kPointGap;
}

const float* pixel_of_zeros(int64_t channels) {
  static thread_local std::vector<float> zeros;
  if (std::ssize(zeros) < channels) zeros.resize(channels);
  return zeros.data();
}

Window tile_window() {
  const auto both = [](int64_t size) { return Ints{size, size}; };
  return {both(kWinogradInput), both(kWinogradOutput), both(3), both(1), both(1), both(0), both(0)};
}

}  // namespace

FilterTaps FilterTaps::of(const Tensor& w) {
  return {w.data<float>(), w.dim(1), w.dim(0), 9, 9 * w.dim(1)};
}

int64_t WinogradWeights::floats(int64_t channels, int64_t filters) {
  return kWinogradPoints * floats_of_point(channels, filters) +
         pieces_for(channels, kPointGap) * kPointGap;
}

WinogradWeights::WinogradWeights(const FilterTaps& taps, Range some_filters, float* memory)
    : channels(taps.channels),
      filters(some_filters.size()),
      gains(memory + kWinogradPoints * floats_of_point(channels, filters)),
      points_(memory) {
  const int64_t panel = simd::panel_width();
  parallel_for(channels, 16 * filters, [&](int64_t begin, int64_t end) {
    std::fill(gains + begin, gains + end, 0.0f);
    for (int64_t left = 0; left < filters; left += panel) {
      const int64_t columns = std::min(panel, filters - left), width = simd::whole_vectors(columns);
      simd::winograd_weights({end - begin, columns, taps.channel_stride, taps.filter_stride, width,
                              floats_of_point(channels, filters)},
                             taps.data + begin * taps.channel_stride +
                                 (some_filters.begin + left) * taps.filter_stride,
                             taps.is_flipped, points_ + left * channels + begin * width,
                             gains + begin);
    }
  });
}

void WinogradWeights::round_to_int16() {
  const int64_t panel = simd::panel_width();
  std::vector<float> matrix(channels * filters);
  for (int64_t point = 0; point < kWinogradPoints; ++point) {
    const float* from = points_ + point * floats_of_point(channels, filters);
    for (int64_t left = 0; left < filters; left += panel) {
      const int64_t columns = std::min(panel, filters - left), width = simd::whole_vectors(columns);
      for (int64_t i = 0; i < channels; ++i, from += width)
        std::copy_n(from, columns, &matrix[i * filters + left]);
    }
    rounded_.emplace_back(WeightMatrix{.values = {matrix.data(), filters, 1},
                                       .depth = channels,
                                       .columns = filters,
                                       .precision = DType::Int16});
  }
}

Panels WinogradWeights::operator[](int64_t point) const {
  if (!rounded_.empty()) return rounded_[point];
  const float* data = points_ + point * floats_of_point(channels, filters);
  return {&simd::float32_format(),
          {1, sizeof(float), sizeof(float)},
          channels,
          reinterpret_cast<const std::byte*>(data)};
}

// The image that a tile belongs to, its first output pixel, and how much of it lies in the image.
struct WinogradTiles::Place {
  Place(const Window& window, int64_t tile) {
    const int64_t down = tiles_along(window.output[0]), across = tiles_along(window.output[1]);
    image = tile / (down * across);
    top = tile / across % down * kWinogradOutput;
    left = tile % across * kWinogradOutput;
    rows = static_cast<int>(std::min<int64_t>(kWinogradOutput, window.output[0] - top));
    columns = static_cast<int>(std::min<int64_t>(kWinogradOutput, window.output[1] - left));
    pixel = (image * window.output[0] + top) * window.output[1] + left;
  }
  int64_t image, top, left, pixel;
  int rows, columns;
};

bool WinogradTiles::pay(int64_t images, int64_t height, int64_t width) {
  // With fewer tiles than this for each read of the weights, memory would set the pace.
  constexpr int64_t kFewestTiles = 9;
  // Tiles that hang over the edge are wasted in part: at least half must count.
  const int64_t tiles = images * tiles_along(height) * tiles_along(width);
  return tiles >= kFewestTiles &&
         2 * images * height * width >= tiles * kWinogradOutput * kWinogradOutput;
}

WinogradTiles::WinogradTiles(const float* x, int64_t images, int64_t channels, const Window& window)
    : x_(x),
      channels_(channels),
      count_(images * tiles_along(window.output[0]) * tiles_along(window.output[1])),
      window_(window) {}

void WinogradTiles::find_pixels(int64_t tile, int64_t channel, const float** pixels) const {
  const float *x = x_ + channel, *zeros = pixel_of_zeros(channels_);
  const Place place(window_, tile);
  const int64_t height = window_.input[0], width = window_.input[1];
  for (int i = 0; i < kWinogradInput; ++i) {
    const int64_t row = place.top + i - window_.pads_begin[0];
    for (int j = 0; j < kWinogradInput; ++j) {
      const int64_t column = place.left + j - window_.pads_begin[1];
      const bool inside = 0 <= row && row < height && 0 <= column && column < width;
      *pixels++ = inside ? x + ((place.image * height + row) * width + column) * channels_ : zeros;
    }
  }
}

void WinogradTiles::transform_input(Range tiles, Range channels, const float* gains,
                                    const Points& points) {
  parallel_for(tiles.size(), kWinogradPoints * channels.size(), [&](int64_t begin, int64_t end) {
    const float* zeros = pixel_of_zeros(channels_);
    for (int64_t i = begin; i < end; ++i) {
      const Place place(window_, tiles.begin + i);
      const float* pixels[kWinogradPoints];
      find_pixels(tiles.begin + i, channels.begin, pixels);
      const bool is_even = simd::winograd_input({.pixels = pixels,
                                                 .channels = channels.size(),
                                                 .gains = gains ? gains : zeros,
                                                 .rows = place.rows,
                                                 .columns = place.columns,
                                                 .points = points.at(i),
                                                 .stride = points.point_stride,
                                                 .next_tile = kWinogradOutput * channels_});
      if (is_even || !gains) continue;
      const std::lock_guard lock(mutex_);
      with_outliers_.push_back(tiles.begin + i);
    }
  });
}

simd::WinogradOutput WinogradTiles::output_of(int64_t tile, const Epilogue& y,
                                              int64_t filters) const {
  const Place place(window_, tile);
  const Epilogue e = y.from(place.pixel, 0);
  return {.channels = filters,
          .y = e.floats(),
          .y_row_stride = window_.output[1] * e.stride,
          .y_pixel_stride = e.stride,
          .rows = place.rows,
          .columns = place.columns,
          .bias = e.bias,
          .residual = e.residual,
          .low = e.low(),
          .high = e.high()};
}

void WinogradTiles::convolve(Range tiles, const WinogradWeights& weights, const Epilogue& y) {
  static thread_local ThreadMemory memory;
  const int64_t count = tiles.size(), filters = weights.filters;
  // One thread goes through the points in order, so each product can take the place of the input
  // before its own. That halves what the cache must hold.
  const int64_t stride = std::max(channels_, filters) + kPointGap;
  const int64_t lead = thread_limit() == 1 ? 1 : kWinogradPoints;
  const int64_t tile_stride = ((kWinogradPoints + lead) | 1) * stride;
  const Points products{memory.floats(count * tile_stride), tile_stride, stride};
  const Points inputs{products.at(0, lead), tile_stride, stride};
  transform_input(tiles, {0, channels_}, weights.gains, inputs);
  parallel_for(kWinogradPoints, count * channels_ * filters / 8, [&](int64_t begin, int64_t end) {
    for (int64_t point = begin; point < end; ++point) {
      multiply({.m = count,
                .n = filters,
                .k = channels_,
                .a = {inputs.at(0, point), inputs.tile_stride, 1},
                .packed_b = weights[point],
                .upcoming = weights[(point + 1) % kWinogradPoints].data,
                .epilogue = {products.at(0, point), products.tile_stride}});
    }
  });
  transform_output(tiles, products, filters, y);
}

void WinogradTiles::transform_output(Range tiles, const Points& products, int64_t filters,
                                     const Epilogue& y) const {
  parallel_for(tiles.size(), kWinogradPoints * filters, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      simd::WinogradOutput tile = output_of(tiles.begin + i, y, filters);
      tile.points = products.at(i);
      tile.stride = products.point_stride;
      simd::winograd_output(tile);
      for (int row = 0; row < tile.rows; ++row) {
        const Epilogue line{
            .y = tile.y + row * tile.y_row_stride, .stride = y.stride, .activation = y.activation};
        line.activate(tile.columns, filters);
      }
    }
  });
}

void WinogradTiles::mend_outliers(const DirectConvolution& direct, const Epilogue& y) {
  constexpr int64_t kTilesAtOnce = 6, kPixels = kWinogradOutput * kWinogradOutput;
  std::ranges::sort(with_outliers_);
  with_outliers_.erase(std::ranges::unique(with_outliers_).begin(), with_outliers_.end());
  const int64_t filters = y.stride, input_floats = kWinogradPoints * channels_;
  const auto mend = [&](std::span<const int64_t> tiles) {
    static thread_local ThreadMemory memory, scratch;
    float* inputs = memory.floats(kTilesAtOnce * (input_floats + kPixels * filters));
    float* sums = inputs + kTilesAtOnce * input_floats;
    for (float* next = inputs; const int64_t tile : tiles) {
      const float* pixels[kWinogradPoints];
      find_pixels(tile, 0, pixels);
      for (const float* pixel : pixels) next = std::copy_n(pixel, channels_, next);
    }
    const ImagePatches patches =
        direct.patches_for(tile_window(), std::ssize(tiles), DType::Float32);
    direct.run(patches, inputs, 0, scratch.bytes(patches.scratch_bytes()), {sums, filters});
    for (const int64_t tile : tiles) {
      const Place place(window_, tile);
      for (int row = 0; row < place.rows; ++row) {
        simd::finish({sums + row * kWinogradOutput * filters, filters},
                     y.from(place.pixel + row * window_.output[1], 0), place.columns, filters);
      }
      sums += kPixels * filters;
    }
  };
  parallel_for(std::ssize(with_outliers_), input_floats * filters, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; i += kTilesAtOnce)
      mend(std::span(with_outliers_).subspan(i, std::min(kTilesAtOnce, end - i)));
  });
}

}  // namespace plait::cpu
