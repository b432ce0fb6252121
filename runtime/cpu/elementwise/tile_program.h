// The CPU's interpreter of element-wise programs.
#pragma once

#include "ir/op.h"
#include "patterns/fusion/map_program.h"

namespace plait::cpu {

/// Whether the program is short enough, and all of it is vector functions of float32 and bool.
bool fits_tiles(const MapProgram& program);

/// Runs the whole program on one small tile of the output after another, so that what lies between
/// two instructions never leaves the cache. Inputs are broadcast.
Kernel tile_kernel(MapProgram program);

}  // namespace plait::cpu
