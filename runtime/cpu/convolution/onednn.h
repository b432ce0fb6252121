// Convolutions by oneDNN. Only the module in onednn/ sees that library. It is loaded when it is
// first needed, which spares most programs its memory and its time to start.
#pragma once

#include <functional>

#include "ir/kernel_context.h"
#include "ops/nn/window.h"

namespace plait::cpu {

/// y = Conv(x, w) in ONNX's layouts, and which of the three is to be computed from the other two.
struct ConvolutionProblem {
  /// From (x, w), (dy, w) and (dy, x).
  enum Result { Output, InputGradient, WeightGradient };
  Result result;
  Window window;
  Shape x, w, y;
  int64_t groups;
};

/// Any threads may call it at once.
using ConvolutionRun =
    std::function<void(const float* first, const float* second, float* result, KernelHost&)>;

/// Empty for what oneDNN does not take, such as padding that is wider than the window.
ConvolutionRun onednn_convolution(const ConvolutionProblem& problem);
/// The same, as the module gives it.
extern "C" void plait_onednn_convolution(const ConvolutionProblem& problem, ConvolutionRun& run);

}  // namespace plait::cpu
