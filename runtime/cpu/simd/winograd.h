// The transforms of Winograd's F(4x4, 3x3), on channels-last pixels: a tile of 4x4 outputs takes
// 36 multiplications for each pair of channels, rather than 144.
#pragma once

#include <cstdint>

namespace plait::cpu::simd {

/// The polynomials are evaluated at 0, ±kNearPoint, ±kFarPoint and infinity. These lose less
/// precision than the usual ±1 and ±2.
constexpr float kNearPoint = 0.625f, kFarPoint = 1.5f;
constexpr int kWinogradInput = 6, kWinogradOutput = 4;
constexpr int kWinogradPoints = kWinogradInput * kWinogradInput;

struct WinogradInput {
  /// The tile's 36 pixels, row by row.
  const float* const* pixels;
  int64_t channels;
  /// For each channel, the sum of the squares of the weights that it meets.
  const float* gains;
  /// How many of the tile's outputs lie inside the image.
  int rows, columns;
  /// Its 36 points, which are `stride` floats apart.
  float* points;
  int64_t stride;
  /// From a pixel to that of the next tile, which is read ahead.
  int64_t next_tile;
};

/// From pixels to points. Each point mixes the whole tile, so every output's rounding error follows
/// the tile's largest pixels. Returns false if those dwarf some output's own window, or are not
/// finite: such a tile must be computed directly.
bool winograd_input(const WinogradInput& tile);

struct WinogradOutput {
  const float* points;
  int64_t stride, channels;
  /// The tile's first pixel, and how much of the tile lies inside the image.
  float* y;
  int64_t y_row_stride, y_pixel_stride;
  int rows, columns;
  /// These two may be null. The residual is laid out as y is.
  const float* bias;
  const float* residual;
  float low, high;
};

/// y = clamp(the tile + bias + residual).
void winograd_output(const WinogradOutput& tile);

/// The 3x3 taps of some pairs of channels, and their points. The pairs are a matrix of `depth` rows
/// and so many columns.
struct WinogradTaps {
  int64_t depth, columns;
  /// Between the taps of two pairs.
  int64_t row_stride, column_stride;
  /// Each point is such a matrix, of whole vectors. These are the distances between its rows, and
  /// between two points.
  int64_t width, point_stride;
};

/// From taps to points, with the taps in reverse if `flipped`. Adds to the gain of each row.
void winograd_weights(const WinogradTaps& layout, const float* taps, bool flipped, float* points,
                      float* gains);

// The gradient of the weights goes back through the same transforms, transposed.

/// From the gradient of a tile's outputs, which is read at `y`, to that of its points.
void winograd_output_gradient(const WinogradOutput& tile, float* points);
/// From the gradient of the points to that of the taps. Returns whether it is finite.
bool winograd_weight_gradient(const WinogradTaps& layout, const float* points, float* taps);

}  // namespace plait::cpu::simd
