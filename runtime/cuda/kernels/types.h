// What the host and the kernels both know. This file, elements.h and functions.h are also the start
// of every source that NVRTC compiles, so they use no other header than map_op.h.
#pragma once

#include "patterns/fusion/map_op.h"

#ifdef __CUDACC__
#define PLAIT_HOST_DEVICE __host__ __device__
#else
#define PLAIT_HOST_DEVICE
#endif

namespace plait::cuda::kernels {

using Index = long;
/// An element of any type, in the low bits.
using Bits = unsigned long;

/// Numbered as DType is.
enum class Type : unsigned char {
  Float32 = 1,
  UInt8,
  Int8,
  UInt16,
  Int16,
  Int32,
  Int64,
  Bool = 9,
  Float16,
  Float64,
  UInt32,
  UInt64,
  BFloat16 = 16,
  Float8E4M3FN,
  Float8E4M3FNUZ,
  Float8E5M2,
  Float8E5M2FNUZ,
  UInt4,
  Int4,
  Float4E2M1,
  Float8E8M0,
  UInt2,
  Int2,
};

/// What a type is computed in: float, double, Index or Bits.
enum class Domain { Float, Double, Signed, Unsigned };

PLAIT_HOST_DEVICE constexpr Domain domain_of(Type type) {
  if (type == Type::Float64) return Domain::Double;
  if (type == Type::UInt64) return Domain::Unsigned;
  const bool is_float = type == Type::Float32 || type == Type::Float16 ||
                        (type >= Type::BFloat16 && type <= Type::Float8E5M2FNUZ) ||
                        type == Type::Float4E2M1 || type == Type::Float8E8M0;
  return is_float ? Domain::Float : Domain::Signed;
}

PLAIT_HOST_DEVICE constexpr int width_of(Type type) {
  if (type == Type::Float32 || type == Type::Int32 || type == Type::UInt32) return 4;
  if (type == Type::Float64 || type == Type::Int64 || type == Type::UInt64) return 8;
  const bool is_half = type == Type::Float16 || type == Type::BFloat16;
  return is_half || type == Type::Int16 || type == Type::UInt16 ? 2 : 1;
}

struct Array {
  void* data;
  Type type;
};

/// A thread waits long for each load from memory, so it should start several before it uses any.
constexpr int kLoadsAtOnce = 4;

constexpr int kWalkAxes = 8;
constexpr int kWalkOperands = 8;

/// A walk over a shape, with a stride along each axis for each operand. The innermost axis is
/// first, and there is at least one.
struct Walk {
  Index count;
  int rank;
  Index sizes[kWalkAxes];
  Index strides[kWalkAxes][kWalkOperands];
};

struct Instruction {
  MapOp op;
  /// The type of the first operand, and of the result.
  Type from;
  Type to;
  unsigned char rules;
  /// Earlier instructions; for MapOp::Input, the input's position.
  unsigned char operands[3];
};

constexpr int kMaxInstructions = 40;

/// An element-wise program, whose last instruction gives the output.
struct Map {
  Walk walk;
  const void* inputs[kWalkOperands];
  void* output;
  int length;
  Instruction code[kMaxInstructions];
  /// For each instruction, a constant's element, or alpha and beta.
  Bits constants[kMaxInstructions];
};

}  // namespace plait::cuda::kernels
