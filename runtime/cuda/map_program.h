// The device's way of running element-wise programs.
#pragma once

#include <vector>

#include "patterns/fusion/map_program.h"

namespace plait::cuda {

/// Whether one kernel can run the program.
bool fits_kernel(const MapProgram& program);
/// The inputs are broadcast to the output, which may be one of them.
void run_program(const MapProgram& program, const std::vector<Tensor>& inputs, Tensor& output);

}  // namespace plait::cuda
