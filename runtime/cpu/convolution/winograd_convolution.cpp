#include "runtime/cpu/convolution/winograd_convolution.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/parallel.h"
#include "ir/axes.h"
#include "runtime/cpu/simd/winograd.h"
#include "runtime/cpu/thread_memory.h"

namespace plait::cpu {
namespace {

using simd::kWinogradInput;
using simd::kWinogradOutput;
using simd::kWinogradPoints;

// With fewer tiles than this for each read of the weights, memory would set the pace.
constexpr int64_t kFewestTiles = 9;
constexpr int64_t kTilesAtOnce = 30;

int64_t tiles_along(int64_t size) {
  return pieces_for(size, kWinogradOutput);
}

int64_t tile_count(int64_t images, int64_t height, int64_t width) {
  return images * tiles_along(height) * tiles_along(width);
}

// Along one axis, a filter is a polynomial, and tap t its coefficient of p^t. The value at each
// point p is divided by the product of p's distances to the other finite points.
double tap_weight(int point, int tap) {
  constexpr std::array<double, 5> kPoints{0, simd::kNearPoint, -simd::kNearPoint, simd::kFarPoint,
                                          -simd::kFarPoint};
  if (point == kPoints.size()) return tap == 2;  // at infinity, only the highest coefficient counts
  double weight = std::pow(kPoints[point], tap);
  for (const double other : kPoints) weight /= other == kPoints[point] ? 1 : kPoints[point] - other;
  return weight;
}

// The image that a tile belongs to, its first output pixel, and how much of it lies in the image.
struct Place {
  Place(const Window& window, int64_t tile) {
    const int64_t down = tiles_along(window.output[0]), across = tiles_along(window.output[1]);
    image = tile / (down * across);
    top = tile / across % down * kWinogradOutput;
    left = tile % across * kWinogradOutput;
    rows = static_cast<int>(std::min<int64_t>(kWinogradOutput, window.output[0] - top));
    columns = static_cast<int>(std::min<int64_t>(kWinogradOutput, window.output[1] - left));
  }
  int64_t image, top, left;
  int rows, columns;
};

Window tile_window() {
  const auto both = [](int64_t size) { return Ints{size, size}; };
  return {both(kWinogradInput), both(kWinogradOutput), both(3), both(1), both(1), both(0), both(0)};
}

// A row of numbers for each point of each tile.
struct Points {
  float* at(int64_t tile, int64_t point = 0) const {
    return data + (tile * kWinogradPoints + point) * stride;
  }

  float* data;
  int64_t stride;
};

}  // namespace

struct WinogradConvolution::Batch {
  int64_t first_tile, tiles;
  Points inputs, products;
  /// Such a tile has its pixels in the place of its inputs' points.
  bool is_direct[kTilesAtOnce];
};

bool WinogradConvolution::pays(const Shape& y) {
  // Tiles that hang over the edge are wasted in part: at least half must count.
  const int64_t tiles = tile_count(y[0], y[1], y[2]), pixels = y[0] * y[1] * y[2];
  return tiles >= kFewestTiles && 2 * pixels >= tiles * kWinogradOutput * kWinogradOutput;
}

WinogradConvolution::WinogradConvolution(const Tensor& w, DirectConvolution direct)
    : channels_(w.dim(1)),
      filters_(w.dim(0)),
      direct_(std::move(direct)),
      tile_patches_(direct_.patches_for(tile_window(), 1, DType::Float32)),
      zeros_(channels_),
      gains_(channels_) {
  constexpr int kTaps = 9;
  const int64_t pairs = filters_ * channels_;
  const float* taps = w.data<float>();
  for (int64_t filter = 0; filter < filters_; ++filter) {
    for (float& gain : gains_) {
      gain += std::inner_product(taps, taps + kTaps, taps, 0.0f);
      taps += kTaps;
    }
  }
  std::vector<float> transformed(kWinogradInput * pairs);
  for (int row = 0; row < kWinogradInput; ++row) {
    float mixture[kWinogradInput][kTaps];
    for (int column = 0; column < kWinogradInput; ++column) {
      for (int tap = 0; tap < kTaps; ++tap) {
        mixture[column][tap] =
            static_cast<float>(tap_weight(row, tap / 3) * tap_weight(column, tap % 3));
      }
    }
    multiply({.m = kWinogradInput,
              .n = pairs,
              .k = kTaps,
              .a = {mixture[0], kTaps, 1},
              .b = {w.data<float>(), 1, kTaps},
              .epilogue = {transformed.data(), pairs}});
    for (int column = 0; column < kWinogradInput; ++column) {
      weights_.emplace_back(
          WeightMatrix{{&transformed[column * pairs], 1, channels_}, channels_, filters_});
    }
  }
}

void WinogradConvolution::run(const float* x, int64_t images, const Window& window,
                              const Epilogue& epilogue) const {
  const int64_t tiles = tile_count(images, window.output[0], window.output[1]),
                threads = thread_limit();
  // Threads take whole batches of tiles if there are enough, and else share each stage of one.
  const int64_t takers = tiles >= threads * kTilesAtOnce / 2 ? threads : 1;
  const int64_t batches = pieces_for(tiles, takers * kTilesAtOnce) * takers;
  // A cache line between the points keeps them out of one another's cache sets.
  const int64_t in_stride = channels_ + 16, out_stride = filters_ + 16;
  parallel_tasks(static_cast<int>(takers), [&](int task) {
    for (int64_t i = batches * task / takers; i < batches * (task + 1) / takers; ++i) {
      const int64_t first = tiles * i / batches, count = tiles * (i + 1) / batches - first;
      static thread_local ThreadMemory memory;
      const Points inputs{memory.floats(count * kWinogradPoints * (in_stride + out_stride)),
                          in_stride};
      Batch batch{first, count, inputs, {inputs.at(count), out_stride}};
      transform_input(x, window, batch);
      multiply_points(batch);
      transform_output(window, batch, epilogue);
    }
  });
}

void WinogradConvolution::transform_input(const float* x, const Window& window,
                                          Batch& batch) const {
  const int64_t height = window.input[0], width = window.input[1];
  parallel_for(batch.tiles, kWinogradPoints * channels_, [&](int64_t begin, int64_t end) {
    for (int64_t tile = begin; tile < end; ++tile) {
      const Place place(window, batch.first_tile + tile);
      const float* pixels[kWinogradPoints];
      for (int i = 0; i < kWinogradPoints; ++i) {
        const int64_t row = place.top + i / kWinogradInput - window.pads_begin[0];
        const int64_t column = place.left + i % kWinogradInput - window.pads_begin[1];
        const bool inside = 0 <= row && row < height && 0 <= column && column < width;
        pixels[i] = inside ? x + ((place.image * height + row) * width + column) * channels_
                           : zeros_.data();
      }
      float* points = batch.inputs.at(tile);
      batch.is_direct[tile] = !simd::winograd_input({.pixels = pixels,
                                                     .channels = channels_,
                                                     .gains = gains_.data(),
                                                     .rows = place.rows,
                                                     .columns = place.columns,
                                                     .points = points,
                                                     .stride = batch.inputs.stride});
      for (int i = 0; batch.is_direct[tile] && i < kWinogradPoints; ++i)
        std::copy_n(pixels[i], channels_, points + i * channels_);
    }
  });
}

void WinogradConvolution::multiply_points(const Batch& batch) const {
  const int64_t cost = batch.tiles * channels_ * filters_ / 8;
  parallel_for(kWinogradPoints, cost, [&](int64_t begin, int64_t end) {
    for (int64_t point = begin; point < end; ++point) {
      multiply(
          {.m = batch.tiles,
           .n = filters_,
           .k = channels_,
           .a = {batch.inputs.at(0, point), kWinogradPoints * batch.inputs.stride, 1},
           .packed_b = weights_[point],
           .upcoming = weights_[(point + 1) % kWinogradPoints].data,
           .epilogue = {batch.products.at(0, point), kWinogradPoints * batch.products.stride}});
    }
  });
}

void WinogradConvolution::transform_output(const Window& window, const Batch& batch,
                                           const Epilogue& epilogue) const {
  const int64_t height = window.output[0], width = window.output[1];
  parallel_for(batch.tiles, kWinogradPoints * filters_, [&](int64_t begin, int64_t end) {
    for (int64_t tile = begin; tile < end; ++tile) {
      const Place place(window, batch.first_tile + tile);
      const Epilogue e = epilogue.from((place.image * height + place.top) * width + place.left, 0);
      float* products = batch.products.at(tile);
      if (batch.is_direct[tile]) {
        static thread_local ThreadMemory memory;
        direct_.run(tile_patches_, batch.inputs.at(tile), 0,
                    memory.bytes(tile_patches_.scratch_bytes()), {products, filters_});
        for (int row = 0; row < place.rows; ++row) {
          simd::finish({products + row * kWinogradOutput * filters_, filters_},
                       e.from(row * width, 0), place.columns, filters_);
        }
        continue;
      }
      simd::winograd_output({.points = products,
                             .stride = batch.products.stride,
                             .channels = filters_,
                             .y = e.floats(),
                             .y_row_stride = width * filters_,
                             .rows = place.rows,
                             .columns = place.columns,
                             .bias = e.bias,
                             .residual = e.residual,
                             .low = e.low(),
                             .high = e.high()});
      for (int row = 0; row < place.rows; ++row)
        e.from(row * width, 0).activate(place.columns, filters_);
    }
  });
}

}  // namespace plait::cpu
