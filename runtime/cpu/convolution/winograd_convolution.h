// A 3x3 convolution with a quarter of the multiplications, for four times the weights.
#pragma once

#include "ir/kernel_context.h"
#include "runtime/cpu/convolution/winograd_tiles.h"

namespace plait::cpu {

/// With constant weights.
class WinogradConvolution {
 public:
  /// For an output [N, H, W, C].
  static bool pays(const Shape& y) { return WinogradTiles::pay(y[0], y[1], y[2]); }
  /// `direct` takes the tiles that have outliers. Any precision below float32 means int16: the
  /// transforms magnify errors, so that bfloat16's would be several times a direct convolution's.
  WinogradConvolution(const Tensor& w, DirectConvolution direct, DType precision);

  void run(const float* x, int64_t images, const Window& window, const Epilogue& epilogue) const;

 private:
  std::shared_ptr<void> memory_;
  WinogradWeights weights_;
  DirectConvolution direct_;
};

/// With weights that change. Each thread transforms a few filters at a time, and uses them while
/// the cache has them.
void winograd_convolve(WinogradTiles& tiles, const FilterTaps& taps, const Epilogue& epilogue,
                       KernelHost& host);

/// The gradient [filters, channels, 3, 3] of the weights. Returns whether it is finite; if not, an
/// infinity or NaN may have reached taps that it does not meet.
bool winograd_weight_gradient(WinogradTiles& tiles, const float* dy, Tensor& dw, KernelHost& host);

}  // namespace plait::cpu
