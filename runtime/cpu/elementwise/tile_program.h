// The CPU's interpreter of element-wise programs.
#pragma once

#include "ir/op.h"
#include "patterns/fusion/map_program.h"
#include "runtime/cpu/simd/quantize.h"

namespace plait::cpu {

/// Whether the program is short enough, and all of it is vector functions of float32 and bool.
bool fits_tiles(const MapProgram& program);

/// Runs the whole program on one small tile of the output after another, so that what lies between
/// two instructions never leaves the cache. Inputs are broadcast. If any of them, or the output, is
/// bytes in place of floats, there is a quantisation for each input and then for the output.
Kernel tile_kernel(MapProgram program, std::vector<Quantization> quantizations = {});

/// What a Constant instruction holds, as a tile has it.
float number_of(const MapInstruction& constant);

}  // namespace plait::cpu
