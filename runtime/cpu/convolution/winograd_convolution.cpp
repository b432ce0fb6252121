#include "runtime/cpu/convolution/winograd_convolution.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>

#include "base/parallel.h"
#include "ir/axes.h"
#include "runtime/cpu/product/epilogue.h"
#include "runtime/cpu/product/gemm.h"
#include "runtime/cpu/rules.h"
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

int64_t tile_count(const Shape& y) {
  return y[0] * tiles_along(y[1]) * tiles_along(y[2]);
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

// The image that a tile belongs to, and its first output pixel.
struct Corner {
  Corner(const Window& window, int64_t tile) {
    const int64_t down = tiles_along(window.output[0]), across = tiles_along(window.output[1]);
    image = tile / (down * across);
    top = tile / across % down * kWinogradOutput;
    left = tile % across * kWinogradOutput;
  }
  int64_t image, top, left;
};

}  // namespace

struct WinogradConvolution::Points {
  float* at(int64_t tile, int64_t point = 0) const {
    return data + (tile * kWinogradPoints + point) * stride;
  }

  int64_t first_tile, tiles;
  float* data;
  int64_t stride;
};

bool WinogradConvolution::pays(const Shape& y) {
  // Tiles that hang over the edge are wasted in part: at least half must count.
  const int64_t tiles = tile_count(y), pixels = y[0] * y[1] * y[2];
  return tiles >= kFewestTiles && 2 * pixels >= tiles * kWinogradOutput * kWinogradOutput;
}

WinogradConvolution::WinogradConvolution(const Tensor& w, simd::MapFunction activation)
    : channels_(w.dim(1)), filters_(w.dim(0)), activation_(activation), zeros_(channels_) {
  constexpr int kTaps = 9;
  const int64_t pairs = filters_ * channels_;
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
              .c = transformed.data(),
              .c_stride = pairs});
    for (int column = 0; column < kWinogradInput; ++column) {
      weights_.push_back(
          pack_weight({&transformed[column * pairs], 1, channels_}, channels_, filters_));
    }
  }
}

bool WinogradConvolution::run(const KernelContext& c, const Window& window) const {
  const int64_t tiles = tile_count(c.output().shape()), threads = thread_limit();
  // Threads take whole batches of tiles if there are enough, and else share each stage of one.
  const int64_t takers = tiles >= threads * kTilesAtOnce / 2 ? threads : 1;
  const int64_t batches = pieces_for(tiles, takers * kTilesAtOnce) * takers;
  std::atomic<bool> finite = true;
  parallel_tasks(static_cast<int>(takers), [&](int task) {
    for (int64_t batch = batches * task / takers; batch < batches * (task + 1) / takers; ++batch) {
      const int64_t first = tiles * batch / batches;
      if (!run_tiles(c, window, first, tiles * (batch + 1) / batches - first)) finite = false;
    }
  });
  return finite;
}

bool WinogradConvolution::run_tiles(const KernelContext& c, const Window& window, int64_t first,
                                    int64_t count) const {
  // A cache line between the points keeps them out of one another's cache sets.
  const int64_t in_stride = channels_ + 16, out_stride = filters_ + 16;
  static thread_local ThreadMemory memory;
  float* data = memory.floats(count * kWinogradPoints * (in_stride + out_stride));
  const Points inputs{first, count, data, in_stride};
  const Points products{first, count, inputs.at(count), out_stride};
  transform_input(c.input(Left).data<float>(), window, inputs);
  multiply_points(inputs, products);
  return transform_output(c, window, products);
}

void WinogradConvolution::transform_input(const float* x, const Window& window,
                                          const Points& inputs) const {
  const int64_t height = window.input[0], width = window.input[1];
  parallel_for(inputs.tiles, kWinogradPoints * channels_, [&](int64_t begin, int64_t end) {
    for (int64_t tile = begin; tile < end; ++tile) {
      const Corner corner(window, inputs.first_tile + tile);
      const float* pixels[kWinogradPoints];
      for (int i = 0; i < kWinogradPoints; ++i) {
        const int64_t row = corner.top + i / kWinogradInput - window.pads_begin[0];
        const int64_t column = corner.left + i % kWinogradInput - window.pads_begin[1];
        const bool inside = 0 <= row && row < height && 0 <= column && column < width;
        pixels[i] = inside ? x + ((corner.image * height + row) * width + column) * channels_
                           : zeros_.data();
      }
      simd::winograd_input(pixels, channels_, inputs.at(tile), inputs.stride);
    }
  });
}

void WinogradConvolution::multiply_points(const Points& inputs, const Points& products) const {
  const int64_t cost = inputs.tiles * channels_ * filters_ / 8;
  parallel_for(kWinogradPoints, cost, [&](int64_t begin, int64_t end) {
    for (int64_t point = begin; point < end; ++point) {
      multiply({.m = inputs.tiles,
                .n = filters_,
                .k = channels_,
                .a = {inputs.at(0, point), kWinogradPoints * inputs.stride, 1},
                .packed_b = weights_[point].get(),
                .c = products.at(0, point),
                .c_stride = kWinogradPoints * products.stride,
                .next_packed_b = weights_[(point + 1) % kWinogradPoints].get()});
    }
  });
}

bool WinogradConvolution::transform_output(const KernelContext& c, const Window& window,
                                           const Points& products) const {
  const int64_t height = window.output[0], width = window.output[1];
  const bool clamps = activation_.op == simd::MapOp::Clamp;
  std::atomic<bool> finite = true;
  parallel_for(products.tiles, kWinogradPoints * filters_, [&](int64_t begin, int64_t end) {
    for (int64_t tile = begin; tile < end; ++tile) {
      const Corner corner(window, products.first_tile + tile);
      const int64_t at = ((corner.image * height + corner.top) * width + corner.left) * filters_;
      const simd::WinogradOutput out{
          .points = products.at(tile),
          .stride = products.stride,
          .channels = filters_,
          .y = c.output().data<float>() + at,
          .y_row_stride = width * filters_,
          .rows = static_cast<int>(std::min<int64_t>(kWinogradOutput, height - corner.top)),
          .columns = static_cast<int>(std::min<int64_t>(kWinogradOutput, width - corner.left)),
          .bias = floats_or_null(c, Bias),
          .residual = floats_or_null(c, Residual, at),
          .low = clamps ? activation_.alpha : -INFINITY,
          .high = clamps ? activation_.beta : INFINITY};
      if (!simd::winograd_output(out)) finite = false;
      for (int row = 0; !clamps && row < out.rows; ++row) {
        simd::map_in_place(activation_, out.y + row * out.y_row_stride, out.columns * filters_);
      }
    }
  });
  return finite;
}

}  // namespace plait::cpu
