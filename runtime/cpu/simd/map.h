// Element-wise functions on runs of floats. Booleans are 0 and 1.
#pragma once

#include <cstdint>

#include "patterns/fusion/map_op.h"

namespace plait::cpu::simd {

using plait::MapFunction;
using plait::MapOp;

/// The most floats that a vector holds on any target.
constexpr int kMaxLanes = 16;

struct MapOperand {
  const float* data = nullptr;
  /// Then `data` holds kMaxLanes copies of one number, which stands for every element.
  bool repeats = false;
};

/// Whether map() has the function. Its Cast only copies.
bool can_map(MapOp op);
/// out[i] = f(operands[0][i], ...). The output may be one of the operands.
void map(const MapFunction& f, const MapOperand* operands, float* out, int64_t count);

inline void map_in_place(const MapFunction& f, float* data, int64_t count) {
  const MapOperand operand{data};
  if (f.op != MapOp::Copy) map(f, &operand, data, count);
}

inline void add_in_place(float* data, const float* other, int64_t count) {
  const MapOperand operands[] = {{data}, {other}};
  map({MapOp::Add}, operands, data, count);
}

void bools_to_floats(const bool* from, float* to, int64_t count);
void floats_to_bools(const float* from, bool* to, int64_t count);

}  // namespace plait::cpu::simd
