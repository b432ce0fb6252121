// The meaning of each element-wise instruction. The interpreter calls apply() on instructions that
// it reads; generated code calls it on constant ones, so that all but one case folds away.
#pragma once

#include "runtime/cuda/kernels/elements.h"

namespace plait::cuda::kernels {

/// NaN wins, from either side.
template <class T>
__device__ __forceinline__ T larger(T a, T b) {
  return a > b || a != a ? a : b;
}

template <class T>
__device__ __forceinline__ T smaller(T a, T b) {
  return a < b || a != a ? a : b;
}

template <class T>
__device__ __forceinline__ bool is_negative(T x) {
  if constexpr (kIsSigned<T>) return x < 0;
  return false;
}

/// A remainder with the sign of the dividend, given that of the divisor.
template <class T>
__device__ __forceinline__ T floored(T rest, T divisor) {
  return rest != 0 && is_negative(rest) != is_negative(divisor) ? rest + divisor : rest;
}

template <class T>
__device__ __forceinline__ T real_function(Opcode op, T a, T b) {
  switch (op) {
    case Opcode::Add:
      return a + b;
    case Opcode::Sub:
      return a - b;
    case Opcode::Mul:
      return a * b;
    case Opcode::Neg:
      return -a;
    case Opcode::Abs:
      return fabs(a);
    case Opcode::Div:
      return a / b;
    case Opcode::Mod:
    case Opcode::FMod: {
      const T rest = fmod(a, b);
      return op == Opcode::Mod ? floored(rest, b) : rest;
    }
    case Opcode::Pow:
      return b == 2 ? a * a : T(pow(a, b));
    case Opcode::Reciprocal:
      return 1 / a;
    case Opcode::Sqrt:
      return sqrt(a);
    case Opcode::Exp:
      return exp(a);
    case Opcode::Log:
      return log(a);
    case Opcode::Expm1:
      return expm1(a);
    case Opcode::Log1p:
      return log1p(a);
    case Opcode::Erf:
      return erf(a);
    case Opcode::Sigmoid: {
      const T small = exp(-fabs(a));
      return (a < 0 ? small : T(1)) / (1 + small);
    }
    case Opcode::Ceil:
      return ceil(a);
    case Opcode::Floor:
      return floor(a);
    case Opcode::Round:
      return rint(a);
    case Opcode::Sin:
      return sin(a);
    case Opcode::Cos:
      return cos(a);
    case Opcode::Tan:
      return tan(a);
    case Opcode::Asin:
      return asin(a);
    case Opcode::Acos:
      return acos(a);
    case Opcode::Atan:
      return atan(a);
    case Opcode::Atan2:
      return atan2(a, b);
    case Opcode::Sinh:
      return sinh(a);
    case Opcode::Cosh:
      return cosh(a);
    case Opcode::Tanh:
      return tanh(a);
    case Opcode::Asinh:
      return asinh(a);
    case Opcode::Acosh:
      return acosh(a);
    default:
      return atanh(a);
  }
}

/// 1 / base^n truncates to 0, unless the base is 1 or -1.
template <class T>
__device__ __forceinline__ T whole_power(T base, Index exponent) {
  if (exponent < 0 && base != 1 && !(kIsSigned<T> && base == T(-1))) return 0;
  Bits result = 1;
  Bits square = base;
  for (Bits rest = exponent; rest != 0; rest >>= 1, square *= square) {
    if (rest & 1) result *= square;
  }
  return T(result);
}

template <class T>
__device__ __forceinline__ T real_power(T base, double exponent) {
  if (exponent == trunc(exponent) && fabs(exponent) < 0x1p63)
    return whole_power(base, Index(exponent));
  const double power = pow(double(base), exponent);
  return fabs(power) < 0x1p63 ? T(power) : T(Bits(kIsSigned<T>) << 63);
}

/// Arithmetic wraps, so it is done without a sign. A quotient by zero is 0.
template <class T>
__device__ __forceinline__ T integer_function(Opcode op, T a, T b) {
  switch (op) {
    case Opcode::Add:
      return T(Bits(a) + Bits(b));
    case Opcode::Sub:
      return T(Bits(a) - Bits(b));
    case Opcode::Mul:
      return T(Bits(a) * Bits(b));
    case Opcode::Neg:
      return T(0 - Bits(a));
    case Opcode::Abs:
      return is_negative(a) ? T(0 - Bits(a)) : a;
    case Opcode::Div:
      if (kIsSigned<T> && b == T(-1)) return T(0 - Bits(a));
      return b == 0 ? 0 : a / b;
    case Opcode::Mod:
    case Opcode::FMod: {
      const T rest = b == 0 || (kIsSigned<T> && b == T(-1)) ? 0 : a % b;
      return op == Opcode::Mod ? floored(rest, b) : rest;
    }
    case Opcode::And:
      return a & b;
    case Opcode::Or:
      return a | b;
    case Opcode::Xor:
      return a ^ b;
    case Opcode::ShiftLeft:
      return Bits(b) < 64 ? T(Bits(a) << b) : 0;
    default:
      return Bits(b) < 64 ? a >> b : a >> 63 >> 1;
  }
}

template <class T>
__device__ __forceinline__ T function(Opcode op, T a, T b) {
  if (op == Opcode::Cast) return a;
  if (op == Opcode::Max) return larger(a, b);
  if (op == Opcode::Min) return smaller(a, b);
  if (op == Opcode::Relu) return a <= 0 ? T(0) : a;
  if (op == Opcode::Sign) return a > 0 ? T(1) : is_negative(a) ? T(-1) : a;
  if constexpr (kIsReal<T>) {
    return real_function(op, a, b);
  } else {
    return integer_function(op, a, b);
  }
}

template <class T>
__device__ __forceinline__ Bits apply_as(const Instruction step, Bits first, Bits second) {
  const T a = decode<T>(first, step.from);
  if constexpr (!kIsReal<T>) {
    // An exponent is an int64 or a float64, whatever the base is.
    if (step.op == Opcode::Pow) return encode(whole_power(a, Index(second)), step.to);
    if (step.op == Opcode::PowReal) return encode(real_power(a, bit_cast<double>(second)), step.to);
  }
  const T b = decode<T>(second, step.from);
  if (step.op == Opcode::Equal) return a == b;
  if (step.op == Opcode::Less) return a < b;
  if (step.op == Opcode::LessOrEqual) return a <= b;
  if (step.op == Opcode::IsNaN) return a != a;
  return encode(function(step.op, a, b), step.to, step.rules);
}

/// Each result is rounded to its own type, as it would be if it were stored.
__device__ __forceinline__ Bits apply(const Instruction step, Bits a, Bits b, Bits c) {
  if (step.op == Opcode::Copy) return a;
  if (step.op == Opcode::Where) return a != 0 ? b : c;
  const Domain domain = domain_of(step.from);
  if (domain == Domain::Float) return apply_as<float>(step, a, b);
  if (domain == Domain::Double) return apply_as<double>(step, a, b);
  if (domain == Domain::Signed) return apply_as<Index>(step, a, b);
  return apply_as<Bits>(step, a, b);
}

}  // namespace plait::cuda::kernels
