#pragma once

#include <vector>

#include "runtime/cpu/convolution/direct_convolution.h"

namespace plait::cpu {

/// A 3x3 cpu.Conv with a quarter of the multiplications, for four times the weights.
class WinogradConvolution {
 public:
  /// Whether an output [N, H, W, C] has enough tiles to pay for reading those weights.
  static bool pays(const Shape& y);
  /// `direct` takes the tiles in which an outlier, an infinity or NaN would leave its windows.
  WinogradConvolution(const Tensor& w, DirectConvolution direct);

  void run(const float* x, int64_t images, const Window& window, const Epilogue& epilogue) const;

 private:
  struct Batch;

  void transform_input(const float* x, const Window& window, Batch& batch) const;
  void multiply_points(const Batch& batch) const;
  void transform_output(const Window& window, const Batch& batch, const Epilogue& epilogue) const;

  int64_t channels_, filters_;
  DirectConvolution direct_;
  /// The windows of one tile.
  ImagePatches tile_patches_;
  /// A matrix [channels, filters] for each point.
  std::vector<PackedWeights> weights_;
  /// A pixel of padding.
  std::vector<float> zeros_;
  /// See simd::WinogradInput.
  std::vector<float> gains_;
};

}  // namespace plait::cpu
