#pragma once

#include <memory>
#include <vector>

#include "ir/kernel_context.h"
#include "ops/nn/window.h"
#include "runtime/cpu/convolution/direct_convolution.h"

namespace plait::cpu {

/// A 3x3 cpu.Conv with a quarter of the multiplications, for four times the weights.
class WinogradConvolution {
 public:
  /// Whether an output [N, H, W, C] has enough tiles to pay for reading those weights.
  static bool pays(const Shape& y);
  /// `direct` takes the tiles in which an outlier, an infinity or NaN would leave its windows.
  WinogradConvolution(const Tensor& w, DirectConvolution direct, simd::MapFunction activation);

  void run(const KernelContext& c, const Window& window) const;

 private:
  struct Batch;

  void transform_input(const float* x, const Window& window, Batch& batch) const;
  void multiply_points(const Batch& batch) const;
  void transform_output(const KernelContext& c, const Window& window, const Batch& batch) const;

  int64_t channels_, filters_;
  simd::MapFunction activation_;
  DirectConvolution direct_;
  /// The windows of one tile.
  ImagePatches tile_patches_;
  /// A matrix [channels, filters] for each point.
  std::vector<std::shared_ptr<float>> weights_;
  /// A pixel of padding.
  std::vector<float> zeros_;
  /// See simd::WinogradInput.
  std::vector<float> gains_;
};

}  // namespace plait::cpu
