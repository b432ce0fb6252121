// Fused kernels from cuDNN's graph API. dnn_graph.cpp alone sees its front end.
#pragma once

#include <memory>
#include <vector>

#include "ops/nn/window.h"
#include "plait/tensor.h"
#include "runtime/cuda/kernels/arguments.h"

namespace plait::cuda {

/// A tensor that is read with its axes in `order`. It may be an empty Tensor.
struct DnnOperand {
  Tensor tensor;
  Ints order = {0, 1, 2, 3};
};

/// A plan for operands of certain shapes and types. Making one may compile a kernel, so equal ones
/// are shared for as long as anything holds them. The makers give null if cuDNN has no engine.
class DnnGraph {
 public:
  using Operands = std::vector<DnnOperand>;
  using Shared = std::shared_ptr<const DnnGraph>;

  struct ConvolutionOptions {
    /// Whether float32 may be rounded for the tensor cores.
    bool tf32;
    bool relu = false;
  };
  /// y = relu(x * w + residual + bias), on {x, w, bias, residual, y}; or x or w, as the gradients
  /// of y = x * w. The window has even pads.
  static Shared convolution(kernels::Unknown unknown, const Operands& operands,
                            const Window& window, ConvolutionOptions options);
  /// On {q, k, v, bias, y, statistics}; or the gradient, if {dy, dq, dk, dv} follow those.
  static Shared attention(const Operands& operands, double scale, bool is_causal);

  virtual ~DnnGraph() = default;
  virtual void run(const Operands& operands) const = 0;
};

}  // namespace plait::cuda
