#pragma once

#include "ir/kernel_context.h"
#include "ops/nn/window.h"

namespace plait::cpu {

/// An ungrouped convolution of few channels-last pixels, and its gradients, as products with the
/// unfolded input. Its weights are then a matrix as they lie. Deep layers in training are of this
/// kind, and there a change of the weights' layout would cost more than the arithmetic.
class UnfoldedConvolution {
 public:
  /// `pixels` are those of the output, in all images.
  static bool suits(const Shape& w, int64_t pixels, int64_t groups);
  UnfoldedConvolution(const Window& window, int64_t images, const Shape& w);

  void output(const float* x, const float* w, float* y, KernelHost& host) const;
  void input_gradient(const float* dy, const float* w, float* dx, KernelHost& host) const;
  void weight_gradient(const float* dy, const float* x, float* dw, KernelHost& host) const;

 private:
  struct Scratch {
    /// [pixels, depth].
    float* unfolded;
    /// [filters, pixels].
    float* output;
    /// [filters, depth], if some taps are left out.
    float* weights;
  };
  /// A tap that falls inside the input, for one pixel: where its first channel is in x.
  struct Link {
    int64_t tap, pixel, source;
  };

  Scratch scratch(KernelHost& host) const;
  /// Calls visit(offset in the unfolded matrix, offset in x) for each link of each channel.
  template <class Visit>
  void for_each_link(const Visit& visit) const;
  void unfold(const float* x, float* unfolded) const;
  bool uses_all_taps() const { return std::ssize(used_taps_) == taps_; }
  /// The weights of the taps that are used: w itself, or a copy in `spare`.
  const float* used_weights(const float* w, float* spare) const;

  int64_t images_, channels_, filters_, taps_, input_plane_, output_plane_;
  /// Those of all images.
  int64_t pixels_;
  /// On an image that is smaller than the window, some taps only ever see padding.
  Ints used_taps_;
  /// The channels times the taps that are used.
  int64_t depth_;
  std::vector<Link> links_;
};

}  // namespace plait::cpu
