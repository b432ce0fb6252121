#pragma once

#include "runtime/cpu/convolution/image_patches.h"

namespace plait::cpu {

/// A convolution as the product of an image's patches and the filters, in any weight format.
class DirectConvolution {
 public:
  /// `w` is [filters, channels, taps...], and `quantization` says what its numbers stand for.
  DirectConvolution(const Tensor& w, int64_t groups, const WeightMatrix& quantization);

  ImagePatches patches_for(Window window, int64_t images, DType dtype) const;
  /// `scratch` has the image's scratch_bytes(). See Product for the zero point.
  void run(const ImagePatches& image, const void* x, uint8_t x_zero, void* scratch,
           const Epilogue& epilogue) const;

 private:
  /// The filters and the channels are those of one group.
  int64_t groups_, filters_, channels_, depth_;
  PackedWeights weights_;
};

}  // namespace plait::cpu
