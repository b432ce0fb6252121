// The instructions of element-wise programs, for every device. This file also starts each source
// that NVRTC compiles, so it includes nothing.
#pragma once

namespace plait {

/// Booleans are 0 and 1.
enum class MapOp : unsigned char {
  // Of no operand
  Input,
  Constant,
  // Of one
  Copy,
  Cast,
  Not,
  Neg,
  Abs,
  Sign,
  Relu,
  IsNaN,
  Reciprocal,
  Sqrt,
  Exp,
  Log,
  Expm1,
  Log1p,
  Erf,
  Sigmoid,
  Ceil,
  Floor,
  Round,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Tanh,
  Asinh,
  Acosh,
  Atanh,
  // Of one float32, and perhaps alpha and beta
  Clamp,
  LeakyRelu,
  HardSigmoid,
  HardSwish,
  Swish,
  Gelu,
  GeluTanh,
  GeluSlope,
  GeluTanhSlope,
  RoundToFloat16,
  RoundToBFloat16,
  // Of two
  Add,
  Sub,
  Mul,
  Div,
  Mod,
  FMod,
  Pow,
  /// An integer to a float64 power.
  PowReal,
  Atan2,
  Max,
  Min,
  Equal,
  Less,
  LessOrEqual,
  And,
  Or,
  Xor,
  ShiftLeft,
  ShiftRight,
  // Of three
  Where,
};

struct MapFunction {
  MapOp op = MapOp::Copy;
  float alpha = 0, beta = 0;
};

/// The bits that say how a Cast rounds to an 8-bit float.
constexpr unsigned char kOverflows = 1, kRoundsDown = 2, kRoundsToNearest = 4;

}  // namespace plait
