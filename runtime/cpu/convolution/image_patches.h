#pragma once

#include "ops/nn/window.h"
#include "runtime/cpu/product/gemm.h"

namespace plait::cpu {

/// A channels-last image as the left-hand operand of a product, with a row for each output pixel,
/// whose columns go through the taps and then one group's channels.
class ImagePatches {
 public:
  ImagePatches(Window window, int64_t images, int64_t channels, int64_t groups);

  int64_t rows() const { return product(patches_.sizes); }
  const Patches& patches() const { return patches_; }
  /// How many floats a padded copy takes; 0 if the window needs no padding.
  int64_t padded_size() const;
  /// What the offsets count from: x, or such a copy.
  const float* source(const float* x, float* copy, float padding = 0) const;

 private:
  Window window_;
  int64_t images_, channels_;
  Shape padded_;
  Patches patches_;
};

}  // namespace plait::cpu
