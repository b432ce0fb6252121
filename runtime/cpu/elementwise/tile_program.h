// The bytecode of a fused chain of element-wise ops, and its interpreter.
#pragma once

#include <array>
#include <vector>

#include "ir/op.h"
#include "runtime/cpu/simd/map.h"

namespace plait::cpu {

/// Registers number the inputs first, and then the instructions' results.
struct TileInstruction {
  simd::MapFunction function;
  std::array<int, 3> operands = {};
};

/// The last instruction gives the output.
using TileProgram = std::vector<TileInstruction>;

/// So many tiles fit the first-level cache.
constexpr int kMaxTileRegisters = 24;

/// As the attributes `code` and `constants`, and back.
Attributes encode(const TileProgram& program);
TileProgram decode(const Attributes& attrs);

/// Runs the whole program on one small tile of the output after another, so that what lies between
/// two instructions never leaves the cache. Inputs are float32 or bool, and broadcast.
Kernel tile_kernel(TileProgram program);

}  // namespace plait::cpu
