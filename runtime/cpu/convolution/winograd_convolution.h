#pragma once

#include <memory>
#include <vector>

#include "ir/kernel_context.h"
#include "ops/nn/window.h"
#include "runtime/cpu/simd/map.h"

namespace plait::cpu {

/// A 3x3 cpu.Conv with a quarter of the multiplications, for four times the weights.
class WinogradConvolution {
 public:
  /// Whether an output [N, H, W, C] has enough tiles to pay for reading those weights.
  static bool pays(const Shape& y);
  WinogradConvolution(const Tensor& w, simd::MapFunction activation);

  /// Returns false if an infinity or NaN turned up. That spreads over its whole tile here, so the
  /// output must then be computed directly.
  bool run(const KernelContext& c, const Window& window) const;

 private:
  /// A batch of tiles, as a row of numbers for each point of each.
  struct Points;

  bool run_tiles(const KernelContext& c, const Window& window, int64_t first, int64_t count) const;
  void transform_input(const float* x, const Window& window, const Points& inputs) const;
  void multiply_points(const Points& inputs, const Points& products) const;
  /// Returns whether all were finite.
  bool transform_output(const KernelContext& c, const Window& window, const Points& products) const;

  int64_t channels_, filters_;
  simd::MapFunction activation_;
  /// A matrix [channels, filters] for each point.
  std::vector<std::shared_ptr<float>> weights_;
  /// A pixel of padding.
  std::vector<float> zeros_;
};

}  // namespace plait::cpu
