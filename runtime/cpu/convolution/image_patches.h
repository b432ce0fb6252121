#pragma once

#include "ops/nn/window.h"
#include "runtime/cpu/product/product.h"

namespace plait::cpu {

/// A channels-last image as the left-hand operand of a product, with a row for each output pixel,
/// whose columns go through the taps and then one group's channels.
class ImagePatches {
 public:
  ImagePatches(Window window, int64_t images, int64_t groups, const PixelForm& form);

  int64_t rows() const { return product(patches_.sizes); }
  const Patches& patches() const { return patches_; }
  const PixelForm& form() const { return form_; }

  /// Whether each patch is just the next pixel.
  bool is_matrix() const;
  /// The same patches, of pixels in the form().unprepared().
  ImagePatches unprepared() const { return {window_, images_, groups_, form_.unprepared()}; }

  /// What source() needs; 0 if x can be read where it lies.
  int64_t scratch_bytes() const;
  /// What the patches lie in: x, or a padded copy of it in that form. Each byte of the padding is
  /// `padding`, before it takes that form too. Null if the weights' format declines the pixels.
  const std::byte* source(const void* x, uint8_t padding, void* scratch) const;

 private:
  Window window_;
  int64_t images_, groups_;
  PixelForm form_;
  Shape padded_;
  Patches patches_;
};

}  // namespace plait::cpu
