#pragma once

#include "patterns/fusion/map_program.h"

namespace plait {

/// All that the fusions ask of a back end.
struct FusionTarget {
  /// Whether one kernel can run the program.
  bool (*runs)(const MapProgram& program);
  /// Whether it has a kernel for fused.MatMul on such elements.
  bool (*multiplies)(DType dtype);
  /// Whether that kernel reads an operand whose batch axes are permuted too.
  bool permutes_batches;
  /// Whether small results keep their own nodes: they may be sizes, which the host has to work out.
  bool leaves_sizes;
};

}  // namespace plait
