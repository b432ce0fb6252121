// Finds one of a convolution's x, w and y from the other two.
#pragma once

#include "ops/nn/window.h"
#include "runtime/cuda/dnn_graph.h"

namespace plait::cuda {

struct Convolution {
  kernels::Unknown unknown;
  Tensor x, w, y;
  Window window;
  int64_t groups;
  /// Of all three tensors.
  bool has_channels_last = false;

  Tensor& result() {
    if (unknown == kernels::Unknown::X) return x;
    return unknown == kernels::Unknown::W ? w : y;
  }
};

/// Of a Conv's attributes.
Convolution convolution_of(const Attributes& attrs, kernels::Unknown unknown, const Tensor& x,
                           const Tensor& w, const Tensor& y, bool has_channels_last);

/// Is made for a set of shapes, and then solves all problems that have them.
class ConvolutionSolver {
 public:
  ConvolutionSolver(const Convolution& problem, bool tf32);
  void solve(Convolution problem) const;

 private:
  /// Null if the plain kernel takes its place.
  DnnGraph::Shared graph_;
};

}  // namespace plait::cuda
