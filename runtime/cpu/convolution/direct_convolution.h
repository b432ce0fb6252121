#pragma once

#include <memory>
#include <vector>

#include "runtime/cpu/convolution/image_patches.h"

namespace plait::cpu {

/// A convolution as the product of an image's patches and the filters.
class DirectConvolution {
 public:
  DirectConvolution(const Tensor& w, int64_t groups, bool may_round);

  /// `source` is what the patches count from. The bias and the residual may be null.
  void run(const ImagePatches& image, const float* source, const float* bias, const float* residual,
           simd::MapFunction activation, float* y) const;

 private:
  int64_t filters_, channels_, depth_;
  bool rounds_;
  std::vector<std::shared_ptr<float>> packed_;
};

}  // namespace plait::cpu
